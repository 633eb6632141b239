"""`Net.verify` and `Net.draft_binding`"""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from ..graph.errors import NetcError
from ..graph.modes import Mode
from ..graph.optimizers import Method, Optimizer
from ..graph.options import DType, Target, choose
from .choices import as_optimizer, check_running, whole

if TYPE_CHECKING:
    from ..convert.fitting import LoadedWeights
    from ..verify.case import Case
    from ..verify.foreign.module import Foreign, ModuleSource
    from ..verify.report import Report, Run
    from .compiled import Values
    from .net import Net
    from .weights import Weights

Engine = Literal["xla", "iree"]
_BATCH = 4


def verify(
    net: Net,
    batch: int | None = None,
    *,
    mode: Mode = "infer",
    target: Target | None = None,
    dtype: DType | None = None,
    optimizer: Optimizer | Method = "sgd",
    weights: Weights | None = None,
    inputs: Values | None = None,
    seed: int = 0,
    engine: Engine = "xla",
    device: str | None = None,
    checksums: bool = False,
    module: ModuleSource | None = None,
    binding: str | os.PathLike[str] | None = None,
    locate: bool | None = None,
) -> Report:
    """Test that what would ship, or else `module`, computes the denotation on this device.

    What isn't given is drawn from `seed`. The batch is that of `module` or `inputs`, or else 4.
    `locate` says whether each layer is judged too: by default, in a module that fails.
    """
    from ..runtime.backend import backend
    from ..runtime.isolated import Isolated
    from ..verify import harness
    from ..verify.case import Case
    from ..verify.foreign.module import read_module
    from .compiled import given_examples

    choose(mode=(mode, Mode), engine=(engine, Engine))
    whole(batch=(_BATCH if batch is None else batch, 1), seed=(seed, 0))
    check_running(engine, target, dtype or "f32")
    if module is None and binding is not None:
        raise NetcError("a binding needs the module that it is for")
    if module is not None and target is not None:
        raise NetcError("a module is judged as it is: leave out the target")
    # A module's own type is not known yet, and float64 loses nothing.
    reals = dtype or ("f32" if module is None else "f64")
    given = {} if inputs is None else given_examples(net.graph(mode), inputs, reals)
    examples = next(map(len, given.values()), None)
    counts = {"the input has a batch of": examples, "the batch is to be": batch}
    loaded = None if weights is None else net.open_weights(weights, reals)
    case = Case(
        program=net.program(mode != "infer"),
        training=net.thawed().program(training=True),
        mode=mode,
        optimizer=as_optimizer(optimizer),
        batch=int(_agreed(counts)),
        dtype=dtype or "f32",
        target=target,
        seed=int(seed),
        weights=loaded.tensors if loaded else None,
        given=given,
        checksums=checksums,
        locate=locate,
        sources=net.source.texts,
    )
    if module is None:
        return _signed(harness.verify(case, backend=backend(engine, device)), engine, device)
    with Isolated(engine, device) as host:  # someone else's module may crash its engine
        case = _with_module(case, read_module(module, case.batch), binding, dtype, loaded)
        _agreed(counts | {"the module takes a batch of": case.batch})
        return _signed(harness.verify(case, backend=host), engine, device)


def draft_binding(
    net: Net, module: ModuleSource, *, mode: Mode = "infer", optimizer: Optimizer | Method = "sgd"
) -> str:
    """The text of a binding file for the module, guessed from names and shapes, to be edited."""
    from ..verify.foreign.binding_file import draft
    from ..verify.foreign.module import read_module

    return draft(read_module(module, _BATCH), net.graph(mode, optimizer))


def _agreed(counts: dict[str, int | None]) -> int:
    said = {claim: count for claim, count in counts.items() if count is not None}
    if len(set(said.values())) > 1:
        raise NetcError(", but ".join(f"{claim} {count}" for claim, count in said.items()))
    return next(iter(said.values()), _BATCH)


def _with_module(
    case: Case,
    module: Foreign,
    binding: str | os.PathLike[str] | None,
    dtype: DType | None,
    weights: LoadedWeights | None,
) -> Case:
    import numpy as np

    from ..runtime.arrays import REAL_DTYPES
    from ..verify.foreign.bind import bind
    from ..verify.foreign.binding_file import read_binding
    from ..verify.words import some

    image = case.graph(case.optimizer).signature[0]
    pixels = f"{image.name}.pixels"  # as `netc compile` names an input that it normalises
    if weights and weights.preprocessing and pixels in (x.name for x in module.arguments):
        mean, std = weights.preprocessing.mean, weights.preprocessing.std
        given = dict(case.given)
        if image.name in given:
            channels_last = np.moveaxis(given.pop(image.name), 1, -1)
            given[pixels] = np.moveaxis(channels_last * std + mean, -1, 1).clip(0, 1)
        case = replace(case, normalisation=(mean, std), given=given)

    file = None if binding is None else read_binding(binding)
    bound = bind(module, case.graph(case.optimizer), dtype, file)
    if bound.embedded and weights is None:
        raise NetcError(
            f"{module.label} has no argument for {some(bound.embedded)}: "
            "if it embeds its weights, give the same ones as --weights. "
            "JAX also drops an argument that the function never reads"
        )
    real = REAL_DTYPES[bound.dtype]
    given = {k: x.astype(real) if x.dtype.kind == "f" else x for k, x in case.given.items()}
    return replace(case, foreign=bound, batch=bound.batch, dtype=bound.dtype, given=given)


def _signed(report: Report, engine: Engine, device: str | None) -> Report:
    """The report, in which each reproducer says where it came from and how it is run."""
    about: dict[str, object] = {"engine": engine, "device": device, "hardware": report.device}
    about |= {"versions": report.versions, "net": report.net}

    def signed(run: Run) -> Run:
        if not (run.where and run.where.reproducer):
            return run
        reproducer = replace(run.where.reproducer, about={**about, "cut from": run.sha256})
        return replace(run, where=replace(run.where, reproducer=reproducer))

    return replace(report, runs=tuple(map(signed, report.runs)))
