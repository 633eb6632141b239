"""Try net after net, each in a child process, and shrink and save those that fail."""

import os
import shlex
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import cache
from math import inf
from pathlib import Path
from threading import Event, Lock
from time import monotonic
from typing import get_args

from ..api.verifying import Engine
from ..graph.errors import NetcError
from ..graph.modes import Mode
from ..graph.optimizers import Optimizer
from ..graph.options import Target, choose
from ..runtime.child import Child, Crash
from ..runtime.files import make_folder, write_atomically
from ..runtime.isolated import Isolated
from .check import Outcome, check
from .recipes import Recipe, random_recipe
from .shrink import shrink
from .trials import Trial, cook

Check = Callable[[Trial, Target, int, Engine, str | None], Outcome]

DEFAULT_COUNT = 50
_TIMEOUT = 300
_DEATH = "the process ended"
_MOST_ATTEMPTS = 150
"""To shrink one failure."""
_NETS_FOR_A_CHILD = 100
"""A process keeps the machine code of every module that it has compiled."""


@dataclass(frozen=True)
class Failure:
    seed: int
    verdict: str
    detail: str
    file: str
    """The shrunk net."""
    command: str
    """The `netc verify` that shows it."""


@dataclass
class Findings:
    nets: int = 0
    checks: Counter[str] = field(default_factory=Counter[str])
    """How often each verdict was given."""
    failures: list[Failure] = field(default_factory=list[Failure])
    interrupted: bool = False

    def to_dict(self) -> dict[str, object]:
        return {**vars(self), "failures": [asdict(x) for x in self.failures]}


@dataclass(frozen=True)
class _Plan:
    mode: Mode | None
    targets: tuple[Target, ...]
    engine: Engine
    device: str | None
    out: Path
    check: Check
    crashes: set[Outcome] = field(default_factory=set[Outcome])
    """Those met so far. Another in the very same words is counted, and not shrunk again."""


def fuzz(
    seed: int = 0,
    *,
    count: int | None = None,
    minutes: float | None = None,
    jobs: int = 1,
    mode: Mode | None = None,
    target: Target | None = None,
    engine: Engine = "xla",
    device: str | None = None,
    out: str | os.PathLike[str] = "fuzz-failures",
    progress: Callable[[Findings, Failure | None], object] | None = None,
    check: Check = check,
) -> Findings:
    """Try the nets of `seed`, `seed + 1` and so on, until `count` or `minutes` is reached.

    `progress` is called after each net. `check` must be importable, for the children's sake.
    """
    choose(mode=(mode or "infer", Mode), target=(target or "cpu", Target), engine=(engine, Engine))
    for name, value in (("count", count), ("minutes", minutes), ("jobs", jobs)):
        if value is not None and not value > 0:
            raise NetcError(f"{name} must be positive, not {value}")
    if seed < 0:
        raise NetcError(f"a seed can't be negative, as {seed} is")
    if (engine, device) != ("xla", None):
        with Isolated(engine, device) as backend:
            _ = backend.facts  # a missing engine is the user's to fix, and no finding
    plan = _Plan(mode, (target,) if target else get_args(Target), engine, device, Path(out), check)
    seeds = iter(range(seed, seed + (count or (1 << 62 if minutes else DEFAULT_COUNT))))
    deadline = monotonic() + 60 * (minutes or inf)
    found, reporting, stop = Findings(), Lock(), Event()

    def work(child: Child) -> None:
        for done, number in enumerate(seeds, 1):
            if stop.is_set() or monotonic() > deadline:
                return
            verdicts, failure = _try(plan, child, number, stop)
            with reporting:
                found.nets += 1
                found.checks.update(verdicts)
                found.failures += [failure] if failure else []
                if progress:
                    progress(found, failure)
            if done % _NETS_FOR_A_CHILD == 0:
                child.close()

    children = [Child(_TIMEOUT) for _ in range(min(jobs, count or jobs))]
    with ThreadPoolExecutor(len(children)) as threads:
        try:
            workers = [threads.submit(work, child) for child in children]
            for worker in workers:
                worker.add_done_callback(lambda done: done.exception() and stop.set())
            for worker in workers:
                worker.result()
        except KeyboardInterrupt:
            found.interrupted = True
        finally:
            stop.set()
    for child in children:
        child.close()
    found.failures.sort(key=lambda failure: failure.seed)
    return found


def _try(plan: _Plan, child: Child, seed: int, stop: Event) -> tuple[list[str], Failure | None]:
    """One net on each target, as far as the first that fails."""
    modes: tuple[Mode, ...] = get_args(Mode)
    mode = plan.mode or modes[seed % len(modes)]

    @cache
    def outcome(trial: Trial, target: Target) -> Outcome:
        try:
            return child.call(plan.check, trial, target, seed, plan.engine, plan.device)
        except Crash as crash:
            return Outcome("crashed", f"{_DEATH}: it {crash}")

    trial, recipe = child.call(cook, random_recipe(seed), mode)
    verdicts: list[str] = []
    for target in plan.targets:
        first = outcome(trial, target)
        verdicts.append(first.verdict)
        if first.failed:
            break
    else:
        return verdicts, None
    if first in plan.crashes:
        return verdicts, None
    if first.verdict == "crashed" and first.kind != _DEATH:
        plan.crashes.add(first)

    def attempt(candidate: Recipe) -> Recipe | None:
        if stop.is_set() or outcome.cache_info().currsize > _MOST_ATTEMPTS:
            return None
        smaller, trimmed = child.call(cook, candidate, mode)
        return trimmed if outcome(smaller, target).kind == first.kind else None

    trial, _ = child.call(cook, shrink(recipe, attempt), mode)
    return verdicts, _saved(plan, trial, target, seed, outcome(trial, target))


def _saved(plan: _Plan, trial: Trial, target: Target, seed: int, outcome: Outcome) -> Failure:
    file = plan.out / f"{plan.engine}-{seed}-{trial.mode}-{target}.net"
    options: dict[str, object] = {"mode": trial.mode, "target": target, "batch": trial.batch}
    options |= {"dtype": trial.dtype, "seed": seed, "engine": plan.engine, "device": plan.device}
    options |= {"optimizer" if k == "method" else k: x for k, x in asdict(trial.optimizer).items()}
    defaults = {"dtype": "f32", "engine": "xla", "optimizer": "sgd", **asdict(Optimizer())}
    words = [
        f"--{name.replace('_', '-')}" + ("" if x is True else f" {shlex.quote(str(x))}")
        for name, x in options.items()
        if x != defaults.get(name)
    ]

    def command(path: str) -> str:
        return " ".join(["netc verify", shlex.quote(path), *words])

    heading = [command(file.name), *f"{outcome.verdict}: {outcome.detail}".splitlines()]
    make_folder(plan.out)
    write_atomically(file, ("".join(f"# {x}\n" for x in heading) + "\n" + trial.source).encode())
    return Failure(seed, outcome.verdict, outcome.detail, str(file), command(str(file)))
