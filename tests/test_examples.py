"""Each net in examples/ is checked, verified, trained and exported."""

from pathlib import Path

import numpy as np
import pytest
from support import judge
from test_deployment import CONSUMERS, consumer

import netc

EXAMPLES = Path(__file__).parent.parent / "examples"
SMALL = {
    "densenet": {"size": 8, "classes": 2, "growth": 2, "depths": [1, 1]},
    "mixer": {"size": 8, "classes": 2, "width": 8, "depth": 1, "token_hidden": 6,
              "channel_hidden": 12},
    "autoencoder": {"size": 8, "channels": 3, "widths": [4, 6], "latent": 2},
}  # fmt: skip


def load(name, **consts):
    return netc.load(EXAMPLES / f"{name}.net", **consts)


def test_every_example_is_tested():
    assert {path.stem for path in EXAMPLES.glob("*.net")} == set(SMALL)


@pytest.mark.parametrize(
    ("name", "consts", "parameters"),
    [
        ("densenet", {}, 769_162),
        # Mixer-B/16, whose paper leaves out the classifier and rounds to 59M
        ("mixer", {"size": 224, "patch": 16, "width": 768, "depth": 12, "token_hidden": 384,
                   "channel_hidden": 3072, "classes": 1000}, 59_880_472),
        ("autoencoder", {}, 160 + 4640 + 25_104 + 14_112 + 4624 + 145),
    ],
)  # fmt: skip
def test_it_checks_without_warnings(name, consts, parameters):
    summary = load(name, **consts).check()
    assert (summary.parameters, summary.warnings) == (parameters, ())


@pytest.mark.parametrize("name", SMALL)
def test_its_gradients_are_faithful(name):
    assert load(name, **SMALL[name]).verify(mode="grad", target="cpu").ok


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "mode"), [*((x, "infer") for x in SMALL), ("mixer", "grad"), ("autoencoder", "grad")]
)
def test_it_is_faithful_at_full_size(name, mode):
    assert load(name).verify(mode=mode, batch=2).ok


@pytest.mark.parametrize("name", SMALL)
def test_it_learns_and_its_export_computes_what_it_learned(name, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=320)
    images = rng.uniform(0, 0.1, (320, 3, 8, 8)).astype("f4")
    images[np.arange(320), labels] += 0.9  # red or green
    data = {"image": images} | ({} if name == "autoencoder" else {"target": np.eye(2)[labels]})
    net = load(name, **SMALL[name])
    run = net.train(data, tmp_path / "run", epochs=12, batch=32, lr=0.02)
    assert run.epochs[-1]["held_out_loss"] < np.log(2) / 2  # half that of a guess

    artifact = tmp_path / "net.mlirbc"
    artifact.write_bytes(net.lower("any", weights=run.checkpoint).bytecode())
    results = consumer(CONSUMERS[0], artifact, monkeypatch)(images[:3])
    rows = judge(net.graph(), run.weights | {"image": images[:3]})(results).rows
    assert {row.status for row in rows} == {"ok"}
