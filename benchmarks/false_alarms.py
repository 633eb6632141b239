"""Does `verify` ever call correct code unfaithful?

Settings are drawn at random, and each is tried on four seeds. One in six is a module that JAX
exported, bound by the binding that netc drafts for it.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import jax
import numpy as np
from architectures import NETS
from journal import Journal, print_table
from with_jax import Layers

import netc
from netc import Optimizer

SEEDS = 4
EXAMPLES = Path(__file__).parent.parent / "examples"
SHORT_LADDER = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 1, 2)]
SMALL = {
    "cifar8": {},
    "mobilenetv2": {"size": 32, "ladder": SHORT_LADDER},
    "resnet18": {"size": 40, "classes": 7, "depths": [1, 1], "widths": [16, 24]},
    "efficientnet_b0": {"size": 32, "classes": 7, "ladder": [(1, 16, 1, 1, 3), (6, 24, 2, 2, 5)]},
    "convnext_tiny": {"size": 32, "classes": 7, "depths": [1, 1], "widths": [16, 24]},
    "vit_tiny": {"size": 48, "classes": 7, "width": 48, "depth": 2},
    "gpt2": {"vocabulary": 97, "context": 16, "length": 12, "width": 48, "heads": 4, "depth": 2},
    "unet": {"size": 16, "widths": [8, 12]},
    EXAMPLES / "autoencoder.net": {},
    EXAMPLES / "mixer.net": {"depth": 1, "width": 32, "channel_hidden": 64},
}
"""The nets, with consts that keep every kind of layer and make a run short."""
EXPORTED = [
    ("cifar8", {}, "infer"),
    ("cifar8", {}, "train"),
    ("mobilenetv2", {}, "infer"),
    ("mobilenetv2", {"size": 64}, "train"),
]
OPTIMIZERS = [
    Optimizer(),
    Optimizer("momentum", nesterov=True, weight_decay=1e-3),
    Optimizer("adamw", weight_decay=1e-2),
]


def exported(net, mode, batch):
    """Channels last, batch norm unfolded, `jax.grad` for the step, and the arguments reordered."""

    def infer(params, state, images):
        return NETS[net.name](Layers(params, state, training=False), images)

    def loss(params, state, images, targets):
        layers = Layers(params, state, training=True)
        logs = jax.nn.log_softmax(NETS[net.name](layers, images))
        return -(targets * logs).sum(1).mean(), layers.new_state

    def step(params, state, images, targets, rate):
        rest, gradients = jax.value_and_grad(loss, has_aux=True)(params, state, images, targets)
        return [x - rate * dx for x, dx in zip(params, gradients, strict=True)], rest

    def shapes(role):
        order = (0, 2, 3, 1) if role == "input" else (2, 3, 1, 0)
        each = (x.type.batched(batch) for x in net.graph(mode).taking(role))
        moved = ([x[axis] for axis in order] if len(x) == 4 else x for x in each)
        return [jax.ShapeDtypeStruct(x, "float32") for x in moved]

    rest = shapes("input") + shapes("target") + shapes("rate")
    work = jax.jit(infer if mode == "infer" else step)
    return jax.export.export(work)(shapes("param"), shapes("state"), *rest).mlir_module_serialized


def run(number):
    setting = number // SEEDS
    rng = np.random.default_rng(setting)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    engine = "iree" if setting % 5 == 2 else "xla"
    if setting % 6 == 0:
        name, consts, mode = EXPORTED[setting // 6 % len(EXPORTED)]
        net, batch = netc.load(name, **consts), 2 + 2 * (name == "cifar8")
        # IREE is asked for inference only, since it can't compile all of JAX's gradients.
        engine, code = engine if mode == "infer" else "xla", "JAX's export"
        module = exported(net, mode, batch)
        with tempfile.TemporaryDirectory() as folder:
            binding = Path(folder, "binding.toml")
            binding.write_text(net.draft_binding(module, mode=mode))
            options = {"module": module, "binding": binding}
            report = net.verify(mode=mode, engine=engine, seed=number, **options)
    else:
        name = pick(*SMALL)
        net, mode = netc.load(name, **SMALL[name]), pick("infer", "infer", "grad", "train")
        code, batch = pick("portable", "cpu", "gpu"), pick(1, 2, 3, 4, 5, 8, 17)
        batch = max([batch, *(x.batch for x in net.graph(mode).requirements)])
        coarse = ["bf16"] * (mode == "infer")
        options = {"target": code, "dtype": pick("f32", "f32", "f32", "f32", "f64", *coarse)}
        options["optimizer"] = pick(*OPTIMIZERS) if mode == "train" else "sgd"
        report = net.verify(batch, mode=mode, engine=engine, seed=number, **options)
    settings = {"net": net.name, "mode": mode, "code": code, "engine": engine}
    worst = max((row.ratio for run in report.runs for row in run.rows), default=0)
    found = {"verdict": report.verdict, "worst": worst, "why": [*report.wrong, *report.doubts]}
    return {"run": number, **settings, "dtype": report.dtype, "batch": batch, **found}


def show(records):
    def row(label, group):
        verdicts = Counter(x["verdict"] for x in group)
        counts = (verdicts[x] for x in ("faithful", "inconclusive", "unfaithful"))
        return label, len(group), *counts, f"{max(x['worst'] for x in group):.2f}"

    rows = [row("all", records)]
    for key in ("code", "mode", "engine", "dtype", "net"):
        values = sorted({x[key] for x in records})
        rows += (row(value, [x for x in records if x[key] == value]) for value in values)
    print_table(("runs", "count", "faithful", "inconclusive", "unfaithful", "worst ratio"), rows)
    for record in records:
        if record["verdict"] != "faithful":
            print(record)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--journal", default="out/false_alarms.jsonl", help="delete it to restart")
    options = parser.parse_args()
    journal = Journal(options.journal)
    for number in sorted(set(range(options.runs)) - {x["run"] for x in journal.records}):
        journal.add(run(number))
    show(journal.records)
