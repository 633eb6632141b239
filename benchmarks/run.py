"""Time netc beside JAX, PyTorch and ONNX Runtime, on the same weights and images.

Each contender has a process of its own. Their results are compared first, and then they take
turns, so that a slow spell of the machine falls on all alike. A time is the median of the turns'
medians, and the spread is the range of those medians. Above 1, a ratio means netc is faster.
"""

import argparse
import json
import multiprocessing
import os
import platform
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from statistics import median

import numpy as np
from cases import CPU_CASES, GPU_CASES, draw

CONTENDERS = {
    "netc": ("with_netc", "interface"),
    "module": ("with_netc", "module"),
    "jax": ("with_jax", "entry"),
    "torch": ("with_torch", "entry"),
    "torch.compile": ("with_torch", "compiled_entry"),
    "onnxruntime": ("with_onnxruntime", "entry"),
}
TURN_SECONDS = 0.25
SETTLE_SECONDS = 0.05
"""Between turns, so that the last contender's threads have stopped spinning."""

_runs = {}


# In a contender's process


def prepare(contender, case, gpu):
    file, function = CONTENDERS[contender]
    make, data = getattr(import_module(file), function), draw(case)
    start = time.perf_counter()
    entry = make(case, data, gpu)
    seconds = time.perf_counter() - start
    _runs.update(entry.runs)
    answer = [np.asarray(x, np.float64) for x in entry.answer]
    if case.work == "step":  # the step itself, which the params' own size would hide
        answer = [old - new for old, new in zip(data.params.values(), answer, strict=True)]
    facts = {"version": entry.version, "first_result_s": seconds}
    return np.concatenate([x.ravel() for x in answer]), list(entry.runs), facts


def take_turn(label):
    times = []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        _runs[label]()
        times.append(time.perf_counter() - start)
    return median(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def describe_device():
    from netc.runtime import engine

    device = engine.default_device()
    return device.platform, engine.describe(device)


# In the main process


def process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def start(case, options):
    """Each contender's process, with its pending preparation."""
    names = case.contenders(options.gpu)
    names += ["torch.compile"] * (options.compile and "module" in names)
    started = []
    for name in names:
        if name not in options.skip:
            worker = process()
            started.append((worker, worker.submit(prepare, name, case, options.gpu)))
            if not options.gpu:  # one at a time, for a fair time to the first result
                started[-1][1].result()
    return started


def measure(case, started, turns):
    expected = started[0][1].result()[0]
    rows = []
    for worker, prepared in started:
        answer, labels, facts = prepared.result()
        difference = float(np.linalg.norm(answer - expected) / np.linalg.norm(expected))
        if not difference <= case.tolerance:
            sys.exit(f"{case.name}: {labels[0]} differs from netc by {difference:.2g}")
        for label in labels:
            row = {"contender": label, "difference": difference, **facts, "turns_ms": []}
            rows.append((worker, row))
    for _ in range(turns):
        for worker, row in rows:
            time.sleep(SETTLE_SECONDS)
            seconds, row["peak_mb"] = worker.submit(take_turn, row["contender"]).result()
            row["turns_ms"].append(1000 * seconds)
    for worker, row in rows:
        worker.shutdown()
        row["ms"] = median(row["turns_ms"])
        row["spread"] = float(np.ptp(row["turns_ms"])) / row["ms"]
        row["ratio"] = row["ms"] / rows[0][1]["ms"]
    return [row for _, row in rows]


def show(case, rows):
    print(f"\n{case.name:38}{'ms':>10}{'spread':>8}{'ratio':>8}{'first s':>9}{'peak MB':>9}")
    for row in rows:
        print(
            f"  {row['contender']:36}{row['ms']:10.2f}{row['spread']:8.0%}{row['ratio']:8.2f}"
            f"{row['first_result_s']:9.1f}{row['peak_mb']:9}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="measure on a GPU; fail without one")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here too")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="cases whose names hold this")
    parser.add_argument("--skip", nargs="+", default=[], choices=list(CONTENDERS)[1:])
    parser.add_argument("--compile", action="store_true", help="add torch.compile (slow to start)")
    parser.add_argument("--turns", type=int, default=5, choices=range(1, 101), metavar="N")
    options = parser.parse_args()

    every = GPU_CASES if options.gpu else CPU_CASES
    cases = [case for case in every if any(text in case.name for text in options.only or [""])]
    if not cases:
        parser.error(f"no case matches; there are {', '.join(case.name for case in every)}")
    if options.gpu:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share the card
    else:
        os.environ["JAX_PLATFORMS"] = "cpu"
    with process() as probe:
        kind, device = probe.submit(describe_device).result()
    if options.gpu and kind != "gpu":
        sys.exit(f"--gpu needs a GPU, but JAX finds only the {device}")
    print(f"{device}, {platform.machine()}, Python {platform.python_version()}")

    # On a GPU, compiling takes far longer than measuring, so all cases compile at once.
    early = {case: start(case, options) for case in cases if options.gpu}
    for _, prepared in (each for started in early.values() for each in started):
        prepared.result()
    report = {"device": device, "cases": {}}
    for case in cases:
        rows = measure(case, early.get(case) or start(case, options), options.turns)
        show(case, rows)
        report["cases"][case.name] = rows
        if options.json:
            options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
