"""The fuzzer: a short run is clean, and a planted fault is found and shrunk."""

import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path
from unittest.mock import patch

import jax
import pytest

import netc
from netc.fuzz import steps
from netc.fuzz.campaign import fuzz
from netc.fuzz.check import Outcome, check
from netc.fuzz.recipes import random_recipe
from netc.fuzz.shrink import shrink
from netc.fuzz.trials import Trial, cook
from netc.graph import primitives as p
from netc.graph.graph import rewrite
from netc.lower.targets import REWRITES
from netc.runtime.engine import Executable


def command(line, folder):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    line = [sys.executable, "-m", *shlex.split(line)]
    return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.device
def test_a_short_run_finds_nothing(tmp_path):
    done = command("netc fuzz --count 3 --jobs 2 --json", tmp_path)
    found = json.loads(done.stdout)
    assert (done.returncode, found["nets"], found["failures"]) == (0, 3, [])
    assert sum(found["checks"].values()) == 9
    assert found["checks"]["faithful"] >= 6
    assert list(tmp_path.iterdir()) == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("engine", ["xla", "iree"])
def test_a_longer_run_finds_nothing(tmp_path, engine):
    target = "portable" if engine == "iree" else None
    assert fuzz(100, count=30, jobs=2, engine=engine, target=target, out=tmp_path).failures == []


def test_a_seed_gives_one_net_and_so_does_its_trimmed_recipe():
    sources = set()
    for seed in range(8):
        trial, trimmed = cook(random_recipe(seed), "train")
        assert cook(trimmed, "train") == (trial, trimmed)
        sources.add(trial.source)
    assert len(sources) == 8


def test_the_checker_takes_every_kind_of_step(monkeypatch):
    """A step that it always refused would be left out in silence."""
    every = set(steps.steps_for(steps.Value("x", (4, 6, 6))))
    for step in every:
        monkeypatch.setattr("netc.fuzz.trials.steps_for", lambda _, step=step: [step])
        recipes = (
            (b"", bytes([128, 0, 60, 0, 90, 0, 90]), b"", random_recipe(n)[3]) for n in range(5)
        )
        assert any("let x1" in cook(x, "infer")[0].source for x in recipes), step.__name__


def test_shrinking_reaches_the_least_recipe_that_fails():
    def attempt(recipe):
        return recipe if any(part[1:] >= bytes([23]) for part in recipe[3:]) else None

    recipe = (b"\x09", b"\xff\x01", b"", b"\x05\x01", b"\x80\xf0", b"\x01\x02")
    assert shrink(recipe, attempt) == (b"\x00", b"\x00\x00", b"", b"\x00\x17")


def forget_the_dilation(graph):
    """Right but for a conv with a dilation, whose last tap is then read from the wrong cell."""

    def rule(node, _):
        if not isinstance(node.op, p.Conv):
            return None
        window = node.op.window
        spare = [reach - size for reach, size in zip(window.reach, window.size, strict=True)]
        x = node.operands[0]
        padded = p.Pad(
            *([(0, *ends) for ends in zip(*window.padding, strict=True)]), (0,) * x.rank, 0.0
        )(x)
        stop = (x.shape[0], *(n - s for n, s in zip(padded.shape[1:], spare, strict=True)))
        cropped = p.Slice((0,) * x.rank, stop, (1,) * x.rank)(padded)
        plain = replace(window, dilation=(1,) * window.rank, padding=((0, 0),) * window.rank)
        return replace(node.op, window=plain)(cropped, node.operands[1])

    return rewrite(graph, rule)


def check_with_a_fault(*arguments):
    with patch.dict(REWRITES, portable=(forget_the_dilation, *REWRITES["portable"])):
        return check(*arguments)


def test_a_planted_fault_is_found_and_shrunk(tmp_path):
    options = {"mode": "infer", "target": "portable", "out": tmp_path}
    sources = ((seed, cook(random_recipe(seed), "infer")[0].source) for seed in count())
    dilated = r"(?s)(let .*){3}= conv\(x\d, \d+, [2-7],[^;]*dilation = [23]"
    seed = next(seed for seed, source in sources if re.search(dilated, source))
    (failure,) = fuzz(seed, count=1, check=check_with_a_fault, **options).failures
    shrunk = Path(failure.file).read_text()
    assert failure.verdict == "unfaithful"
    assert shrunk.count("let ") == 1
    assert "dilation" in shrunk
    assert netc.load(failure.file).graph().signature[0].type.size <= 4
    assert command(failure.command, tmp_path).returncode in (0, 3)  # without the fault


def abort_in_inference(trial, *_):
    return os.abort() if trial.mode == "infer" else Outcome("faithful")


def test_a_crash_is_a_finding_and_the_run_goes_on(tmp_path):
    with patch("netc.fuzz.campaign._MOST_ATTEMPTS", 0):
        found = fuzz(0, count=2, target="cpu", out=tmp_path, check=abort_in_inference)
    assert (found.nets, found.checks) == (2, {"crashed": 1, "faithful": 1})
    assert "SIGABRT" in Path(found.failures[0].file).read_text()


@pytest.mark.parametrize(
    "options", [{"jobs": 0}, {"count": 0}, {"minutes": -1}, {"seed": -1}, {"mode": "fit"}]
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(netc.NetcError, match=next(iter(options))):
        fuzz(**options)


@pytest.mark.parametrize("target", ["portable", "cpu"])
def test_a_module_that_the_engine_cannot_run_is_a_failure(monkeypatch, target):
    def unimplemented(*_):
        raise jax.errors.JaxRuntimeError("UNIMPLEMENTED")

    monkeypatch.setattr(Executable, "launch", unimplemented)
    monkeypatch.setenv("NETC_CACHE", "")  # which `check` sets for good
    trial = Trial("net n(x: [2]) { x + x }", "infer", 2, "f32", netc.Optimizer())
    outcome = check(trial, target, 0, "xla", None)
    assert (outcome.failed, outcome.detail) == (True, "XLA can't run the module: UNIMPLEMENTED")
