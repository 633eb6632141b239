"""Measure the checksums: what they catch, how often they cry wolf, and what they cost.

identity   how far a wrong weight gradient stands above the identity's clean residual
faults     how many faults in a net's lowered kernels are caught and rightly blamed
alarms     how near the checksums come to tripping in real training (needs --data)
cost       the guarded step's time, as a ratio to the plain step's
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import median, quantiles

import numpy as np

import netc
from netc.graph.checksums import culprit
from netc.graph.guard import guarded_step
from netc.graph.optimizers import Optimizer
from netc.runtime.model import Model
from netc.runtime.weights import initialise
from netc.train.batches import Batches
from netc.train.data import open_data
from netc.train.settings import Settings

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from kernel_faults import KINDS, FaultyStep, first_step, identity_ratios, random_faults

MATTERS = 1e-3
"""The share of a kernel's result by which a fault must change it, to count."""


def identity(_):
    for name, ratios in identity_ratios(seeds=30).items():
        print(f"{name}: median {median(ratios):.2g}×, least {min(ratios):.2g}×")


def faults(options):
    net = netc.load(options.net)
    chosen = random_faults(net, options.count or 150, options.seed)
    faulty = FaultyStep(net, chosen)
    assert faulty.step.outcome(faulty.bind(first_step(faulty.step.graph, options.batch))).applied
    counts = Counter()
    for fault in chosen:
        change, _, report = faulty(fault)
        outcome = faulty.step.outcome(report)
        blamed = culprit(outcome.checksums)
        right = bool(blamed) and (blamed.layer, blamed.kernel) == (fault.layer, fault.kernel)
        matters = change > MATTERS
        counts.update({
            (fault.kind, "injected"): 1,
            (fault.kind, "matter"): matters,
            (fault.kind, "caught"): matters and not outcome.applied,
            (fault.kind, "named"): matters and right,
            (fault.kind, "smaller, named"): right and not matters,
        })  # fmt: skip
        if not right and (matters or blamed):
            print(f"{fault} changed its result by {change:.2g}, and the blame went to {blamed}")
    columns = "injected", "matter", "caught", "named", "smaller, named"
    print(f"{'':18}", *(f"{x:>14}" for x in columns))
    for kind in KINDS:
        print(f"{kind:18}", *(f"{counts[kind, x]:14}" for x in columns))


def alarms(options):
    """Train as `netc train --crop 2` does, but read the checksums of every step."""
    net = netc.load(options.net)
    net = netc.load(options.net, size=32) if "size" in net.consts else net
    step = guarded_step(net.program(True), Optimizer("adamw"), "f32")
    graph, steps = step.graph, options.count or 5000
    data = open_data(graph.taking("input", "target"), options.data, 0, options.seed)
    epochs = -(-steps // (len(data.train) // options.batch))
    settings = Settings(epochs, options.batch, crop=2, seed=options.seed)
    batches = Batches(data, settings, net.program(True), net.program())
    values = initialise(graph.taking("param", "state", "optimizer"), options.seed)
    model, refused, nearest = Model(graph, {}), 0, (0.0, "", "")
    for done in range(steps):
        given = values | batches.at(done)
        *kept, report = model(*(given[x.name] for x in graph.signature))
        values = {x.name: value for x, value in zip(graph.results, kept, strict=False)}
        outcome = step.outcome(report)
        refused += not outcome.applied
        shares = ((x.residual / x.threshold, x.layer, x.kernel) for x in step.read(report))
        nearest = max(nearest, *shares)
        if (done + 1) % 500 == 0 or done + 1 == steps:
            print(
                f"{done + 1} steps, loss {outcome.loss:.2g}: {refused} refused; the nearest was "
                f"{nearest[0]:.2f} of its threshold ({nearest[2]} of {nearest[1]})",
                flush=True,
            )


def cost(options):
    """The steps take turns, and each turn gives a ratio."""
    net, optimizer = netc.load(options.net), Optimizer("adamw", 1e-3)
    graphs = {
        "plain": net.graph("train", optimizer),
        "--no-checksums": guarded_step(net.program(True), optimizer, "f32", False).graph,
        "guarded": guarded_step(net.program(True), optimizer, "f32").graph,
    }
    arguments = list(first_step(graphs["plain"], options.batch).values())
    models = {name: Model(graph, {}) for name, graph in graphs.items()}
    times = {name: [] for name in graphs}
    for _ in range(3 + (options.count or 30)):
        for name, model in models.items():
            start = time.perf_counter()
            model(*arguments)
            times[name].append(time.perf_counter() - start)
    for name, each in times.items():
        low, middle, high = quantiles(np.divide(each, times["plain"])[3:])
        print(
            f"{name:15} {1e3 * median(each[3:]):7.1f} ms  {middle:.2f}× "
            f"(quartiles {low:.2f}–{high:.2f}); the first call took {each[0]:.0f} s"
        )


if __name__ == "__main__":
    parts = {x.__name__: x for x in (identity, faults, alarms, cost)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--net", default="cifar8")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--count", type=int, help="of faults, steps or turns")
    parser.add_argument("--data", help="32×32 images, as `netc train` takes them")
    parser.add_argument("--seed", type=int, default=0)
    chosen = parser.parse_args()
    parts[chosen.part](chosen)
