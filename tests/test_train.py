"""`netc train` and `Net.train`: what a run learns, reports and leaves behind."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from scipy.special import log_softmax
from support import FIXTURES
from trainer import NET, STEPS, assert_same_run, examples, train, write_inputs

import netc
from netc.graph.errors import NetcError
from netc.runtime.weights import read_weights
from netc.train.plot import curves
from netc.train.settings import Settings

DIGITS = Path(__file__).parent / "digits/mnist.npz"


def records(folder, event):
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [x for x in map(json.loads, lines) if x["event"] == event]


@pytest.mark.device
def test_cifar8_learns_digits_and_its_weights_are_verified(command, tmp_path):
    (tmp_path / "digits.npz").write_bytes(DIGITS.read_bytes())
    done = command("train cifar8 --data digits.npz --out run --epochs 6 --batch 16 --json")
    assert done.status == 0
    assert json.loads(done.out)["accuracy"] >= 0.85
    assert records(tmp_path / "run", "retry") == []
    assert command("verify cifar8 --weights run/checkpoint.safetensors --batch 2").status == 0


def test_the_command_is_the_call(command, tmp_path):
    done = command(f"{write_inputs(tmp_path)} --out command")
    assert done.status == 0
    assert "45 examples in batches of 8, and 5 held out" in done.out
    assert done.out.count("accuracy") == 3
    run = train(tmp_path / "call")
    assert_same_run(tmp_path / "command", tmp_path / "call")
    assert (run.steps, run.accuracy) == (STEPS, 1)
    assert [x["step"] for x in records(tmp_path / "call", "step")] == [*range(1, STEPS + 1)]
    assert run.epochs == records(tmp_path / "call", "epoch")
    plot = ElementTree.parse(tmp_path / "call/curves.svg")
    assert len(plot.findall(".//{*}polyline")) == 4


def test_another_seed_is_another_run(tmp_path):
    first, second = (train(tmp_path / str(n), seed=np.int64(n)).weights for n in range(2))
    assert not np.array_equal(first["conv.weight"], second["conv.weight"])


def test_the_last_short_batch_counts_in_evaluation(tmp_path):
    images, labels = examples(11)
    labels[[0, 9, 10]] = 1, 1, 0  # all wrong, and two of them in the short batch
    run = train(tmp_path, held_out=(images, labels))
    net = netc.loads(NET)
    weights = net.open_weights(run.checkpoint)
    logits = net.denote(weights, weights.preprocessing.normalise(images))
    assert run.accuracy == pytest.approx(8 / 11)
    loss = -log_softmax(logits, 1)[np.arange(11), labels].mean()
    assert run.epochs[-1]["held_out_loss"] == pytest.approx(loss, rel=1e-5)


def test_run_takes_the_checkpoint_with_its_normalisation_and_classes(command, tmp_path):
    write_inputs(tmp_path)
    for number, (image, label) in enumerate(zip(*examples(), strict=True)):
        (folder := tmp_path / "photos" / ["red", "green", "blüe"][label]).mkdir(0o777, True, True)
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{number}.png")
    assert command("train small.net --data photos --out run --batch 8 --lr 0.02").status == 0
    done = command(
        "run small.net --weights run/checkpoint.safetensors --json "
        "--input photos/red/0.png --input photos/blüe/2.png"
    )
    assert [x["classes"][0]["name"] for x in json.loads(done.out)["top"]] == ["red", "blüe"]
    mean = read_weights(tmp_path / "run/checkpoint.safetensors").preprocessing.mean
    assert mean == pytest.approx(examples()[0].mean((0, 2, 3)) / 255, abs=0.01)


def test_run_takes_the_integer_images_that_training_takes(command, tmp_path):
    write_inputs(tmp_path)
    run, net, images = train(tmp_path / "run"), netc.loads(NET), examples(4)[0]
    weights = net.open_weights(run.checkpoint)
    expected = net.denote(weights, weights.preprocessing.normalise(images))

    def given(file):
        return command(f"run small.net --weights {run.checkpoint} --input {file} -o out.npy")

    np.save(tmp_path / "last.npy", images.transpose(0, 2, 3, 1))
    np.savez(tmp_path / "named.npz", **{net.graph("infer").taking("input")[0].name: images})
    np.save(tmp_path / "one.npy", images[0])
    for file, wanted in (("last.npy", expected), ("named.npz", expected), ("one.npy", expected[0])):
        assert given(file).status == 0
        np.testing.assert_allclose(np.load(tmp_path / "out.npy"), wanted, atol=1e-5)
    np.save(tmp_path / "deep.npy", images.astype(np.int32) + 256)
    refused = given("deep.npy")
    assert refused.status == 2
    assert "pixels run from 0 to 255" in refused.err


def test_freezing_keeps_params_and_statistics_and_resetting_draws_afresh(tmp_path):
    net = netc.loads(NET, normalised=True)
    first = net.train(examples(), tmp_path / "first", epochs=1, batch=8)
    assert first.weights["bn.mean"].any()
    second = net.freeze("conv", "bn").train(
        examples(), tmp_path / "second", weights=first.checkpoint, reset=["classifier"],
        epochs=1, batch=8, lr=1e-6,
    )  # fmt: skip
    for name, x in second.weights.items():
        if name.startswith("classifier"):
            assert 0 < abs(x - net.init()[name]).max() < 1e-5
        else:
            np.testing.assert_array_equal(x, first.weights[name])
    moments = [x for x in read_weights(second.checkpoint).tensors if x.startswith("optimizer.")]
    assert {x.split(".")[1] for x in moments} == {"classifier", "steps"}


@pytest.mark.exhaustive
def test_a_net_with_its_own_loss_and_integer_inputs(tmp_path):
    tokens = (np.arange(64)[:, None] + np.arange(7)) % 11
    data = {"tokens": tokens[:, :-1], "following": tokens[:, 1:]}
    net = netc.load(FIXTURES / "gpt.net", depth=1)
    assert net.train(data, tmp_path, epochs=12, batch=8, lr=0.03).accuracy == 1


def test_regression_has_a_loss_and_no_accuracy(tmp_path):
    net = netc.loads(
        "net n(x: [2]) { dense(x, 1) } loss(y) against (t: [1]) { sum(square(y - t)) }"
    )
    x = np.random.default_rng(0).standard_normal((40, 2))
    run = net.train((x, x @ [2, -3] + 1), tmp_path, optimizer="sgd", batch=4, epochs=20)
    assert run.accuracy is None
    assert run.epochs[-1]["held_out_loss"] < 1e-4
    assert run.weights["dense.weight"].ravel() == pytest.approx([2, -3], abs=0.01)


@pytest.mark.parametrize("wrong", [-1, 255, np.nan])
def test_probabilities_out_of_range_are_refused(tmp_path, wrong):
    images, labels = examples()
    rows = np.eye(3)[labels]
    rows[7, 0] = wrong
    with pytest.raises(NetcError, match=r"example 7 .* probabilities run from 0 to 1"):
        train(tmp_path, (images, rows))


def test_the_rate_rises_and_then_follows_its_schedule():
    cosine, constant = (Settings(warmup=0.2, schedule=x) for x in ("cosine", "constant"))
    shares = [cosine.rate(step, 10) / cosine.peak for step in (0, 1, 2, 6, 9)]
    assert shares == pytest.approx([1 / 3, 2 / 3, 1, 0.5, 0.03806], abs=1e-5)
    assert constant.rate(9, 10) == constant.peak


def test_a_plot_takes_any_title_and_any_values():
    lines = [{"step": n, "loss": x, "lr": 0.1} for n, x in enumerate([1e30, "nan", 0.0] * 500, 1)]
    root = ElementTree.fromstring(curves("<a> & b", lines))
    assert root.find("{*}text").text == "<a> & b, by step"
    assert len(root.find(".//{*}polyline").get("points").split()) <= 400


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--epochs 0", "epochs must be a whole number of at least 1"),
        ("--batch 46", "more than the 45 examples"),
        ("--crop 8", "could lose a whole image"),
        ("--warmup 1", "warmup is a share"),
        ("--lr nan", "lr must be"),
        ("--held-out 1", "must lie in [0, 1)"),
        ("--held-out nowhere", "nowhere"),
        ("--checkpoint-every -1", "number of seconds"),
        ("--devices 3", "doesn't divide among 3 devices"),
        ("--reset conv", "there are none"),
        ("--freeze trunk", "no weights under trunk"),
        ("--freeze conv --freeze classifier", "no params to train"),
        ("--resume --overwrite", "not both"),
        ("--processes 2", "go together"),
        ("--coordinator 1234 --processes 2 --process 0", "HOST:PORT"),
        ("--device abacus", "abacus"),
    ],
)
def test_bad_options_are_refused_and_leave_no_run(command, tmp_path, flags, message):
    done = command(f"{write_inputs(tmp_path)} --out run {flags}")
    assert (done.status, done.out) == (2, "")
    assert message in done.err
    assert list(tmp_path.glob("run/*")) == []


@pytest.mark.parametrize("options", [{"epochs": 1.5}, {"batch": "8"}, {"schedule": "step"}])
def test_bad_values_are_refused_in_python(tmp_path, options):
    with pytest.raises(NetcError, match=next(iter(options))):
        train(tmp_path, **options)
