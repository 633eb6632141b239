"""Time netc beside JAX, PyTorch and ONNX Runtime, on the same weights and inputs.

Each contender has a process of its own. Their results are compared first, and then they take
turns, so that a slow spell of the machine falls on all alike. A time is the median of the turns'
medians, and the spread is the range of those medians. Above 1, a ratio means netc is faster.
"""

import argparse
import json
import multiprocessing
import os
import platform
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import repeat
from unittest.mock import patch

import numpy as np
from cases import COMPILED_BY_DEFAULT, CPU_CASES, GPU_CASES, Data, draw

CONTENDERS = {
    "netc": ("with_netc", "interface"),
    "netc check": ("with_commands", "check"),
    "netc compile": ("with_commands", "compile"),
    "netc run": ("with_commands", "run"),
    "netc train": ("with_commands", "train"),
    "netc imported": ("with_netc", "imported"),
    "module": ("with_netc", "module"),
    "jax": ("with_jax", "entry"),
    "jax.export": ("with_commands", "export"),
    "torch": ("with_torch", "entry"),
    "torch.compile": ("with_torch", "compiled_entry"),
    "onnxruntime": ("with_onnxruntime", "entry"),
}
TURN_SECONDS = 0.2
FEWEST_TURNS, ENOUGH_SECONDS = 3, 1.5
"""A contender that has had so many turns, and whose calls have taken so long, takes no more."""
SETTLE_SECONDS = 0.05
"""Between turns, so that the last contender's threads have stopped spinning."""
SAMPLE = 1 << 20
"""Of a larger array, about so many elements are compared."""
KEEP_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 32),
    "MALLOC_ARENA_MAX": "1",  # other threads' arenas keep no block over 64 MiB, as XLA's are
}
"""glibc then keeps what is freed. Faulting it in afresh can triple PyTorch's time. netc's interface
and command run without this, as a user would run them."""

_runs = {}


# In a contender's process


def prepare(contender, case, folder, gpu):
    os.environ["NETC_CACHE"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "cache")
    file, function = CONTENDERS[contender]
    make, data = getattr(import_module(file), function), Data.read(folder)
    start = time.perf_counter()
    entry = make(case, data, gpu)
    seconds = time.perf_counter() - start
    _runs.update(entry.runs)
    if file != "with_commands" and case.work == "step":  # the second call still sets memory aside
        next(iter(entry.runs.values()))()
    answer = list(map(sampled, entry.answer))
    if case.work == "step":  # the step itself, which the params' own size would hide
        answer = [sampled(x) - new for x, new in zip(data.params.values(), answer, strict=True)]
        if case.dtype == "bf16":  # further from the loss, so many ReLUs flip that nothing agrees
            answer = answer[-2:]
    facts = {"version": entry.version, "first_result_s": seconds}
    if file == "with_commands":  # every run is a first one
        facts["first_result_s"] = None
    return np.concatenate([[], *answer]), list(entry.runs), facts


def sampled(x):
    return np.ravel(x)[:: np.size(x) // SAMPLE | 1].astype(np.float64)


def take_turn(label):
    times = []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        _runs[label]()
        times.append(time.perf_counter() - start)
    # getrusage would give the parent's peak, where that is higher.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return median(times), peak and int(peak[1]) // 1024


def describe_device():
    from netc.runtime import engine

    device = engine.default_device()
    return device.platform, engine.describe(device)


def gemm_rate(real):
    """The machine's limit: multiply-adds a second in a large product, by numpy's BLAS or XLA."""
    import jax

    with jax.enable_x64(True):
        matrices = np.ones((2048, 2048), real), jax.numpy.ones((2048, 2048), real)
        products = (lambda x=x: jax.block_until_ready(x @ x) for x in matrices)
        return 2048**3 / min(min(repeat(product, number=1, repeat=8)) for product in products)


# In the main process


def process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def apart(function, *arguments):
    """In a process of its own, so that this one holds no engine and no weights."""
    with process() as worker:
        return worker.submit(function, *arguments).result()


def start(case, options, cleanup):
    """The case's multiply-adds, and each contender's process with its pending preparation."""
    folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="netc-bench-")))
    multiply_adds = apart(draw, case, folder)
    names = case.contenders(options.gpu)
    usual = case.name in COMPILED_BY_DEFAULT
    names += ["torch.compile"] * ("module" in names and (options.compile or usual))
    started = []
    for name in names:
        if name not in options.skip:
            worker = cleanup.enter_context(process())
            with patch.dict(os.environ, {} if name.startswith("netc") else KEEP_MEMORY):
                started.append((worker, worker.submit(prepare, name, case, folder, options.gpu)))
            if not options.gpu:  # one at a time, for a fair time to the first result
                started[-1][1].result()
    return multiply_adds, started


def compared(case, started):
    """A row for each thing to time, beside its process."""
    expected = started[0][1].result()[0]
    rows = []
    for worker, prepared in started:
        answer, labels, facts = prepared.result()
        difference = float(np.linalg.norm(answer - expected) / (np.linalg.norm(expected) or 1))
        if not difference <= case.tolerance:
            sys.exit(f"{case.name}: {labels[0]} differs from netc by {difference:.2g}")
        for label in labels:
            row = {"contender": label, "difference": difference, **facts, "turns_ms": []}
            rows.append((worker, row))
    return rows


def measure(rows, turns, limit_ms):
    for turn in range(turns):
        for worker, row in rows:
            if turn < FEWEST_TURNS or sum(row["turns_ms"]) < 1000 * ENOUGH_SECONDS:
                time.sleep(SETTLE_SECONDS)
                seconds, row["peak_mb"] = worker.submit(take_turn, row["contender"]).result()
                row["turns_ms"].append(1000 * seconds)
    for _, row in rows:
        row["ms"] = median(row["turns_ms"])
        row["spread"] = float(np.ptp(row["turns_ms"])) / row["ms"] if row["turns_ms"][1:] else None
        row["ratio"] = row["ms"] / rows[0][1]["ms"]
        row["of_limit"] = limit_ms and limit_ms / row["ms"]
        if row["first_result_s"] is None:  # the work is another process's
            row["peak_mb"] = row["of_limit"] = None
    return [row for _, row in rows]


COLUMNS = {
    "ms": ("ms", ".2f"),
    "spread": ("spread", ".0%"),
    "ratio": ("ratio", ".2f"),
    "of_limit": ("of limit", ".0%"),
    "first_result_s": ("first s", ".1f"),
    "peak_mb": ("peak MB", "d"),
}


def show(case, rows):
    print(f"\n{case.name:38}" + "".join(f"{title:>10}" for title, _ in COLUMNS.values()))
    for row in rows:
        cells = ("" if row[key] is None else f"{row[key]:{f}}" for key, (_, f) in COLUMNS.items())
        print(f"  {row['contender']:36}" + "".join(f"{cell:>10}" for cell in cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="measure on a GPU; fail without one")
    parser.add_argument("--dtype", default="f32", choices=["f32", "bf16"])
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here too")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="cases whose names hold this")
    parser.add_argument("--skip", nargs="+", default=[], choices=list(CONTENDERS)[3:])
    parser.add_argument("--compile", action="store_true", help="torch.compile in every case")
    parser.add_argument("--turns", type=int, default=5, choices=range(1, 101), metavar="N")
    options = parser.parse_args()

    every = [
        replace(case, dtype=options.dtype)
        for case in (GPU_CASES if options.gpu else CPU_CASES)
        if options.dtype == "f32" or case.work in ("infer", "step")
    ]
    cases = [case for case in every if any(text in case.name for text in options.only or [""])]
    if not cases:
        parser.error(f"no case matches; there are {', '.join(case.name for case in every)}")
    if options.gpu:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share the card
    else:
        os.environ["JAX_PLATFORMS"] = "cpu"
    kind, device = apart(describe_device)
    if options.gpu and kind != "gpu":
        sys.exit(f"--gpu needs a GPU, but JAX finds only the {device}")
    print(f"{device}, {platform.machine()}, Python {platform.python_version()}, {options.dtype}")
    rates = {} if options.gpu else {x: apart(gemm_rate, x) for x in ("float32", "float64")}
    for real, rate in rates.items():
        print(f"the limit in {real}: {2 * rate / 1e9:.0f} GFLOP/s")

    report = {"device": device, "dtype": options.dtype, "multiply_adds_per_s": rates, "cases": {}}
    # On a GPU, compiling takes far longer than measuring, so all cases compile at once.
    for group in [cases] if options.gpu else [[case] for case in cases]:
        with ExitStack() as cleanup:
            started = {case: start(case, options, cleanup) for case in group}
            ready = {case: compared(case, started[case][1]) for case in group}
            for case, rows in ready.items():
                rate = rates.get("float64" if case.work.startswith("denote") else "float32")
                limit_ms = rate and 1000 * started[case][0] / rate
                report["cases"][case.name] = measure(rows, options.turns, limit_ms)
                show(case, report["cases"][case.name])
                if options.json:
                    options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
