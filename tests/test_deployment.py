"""Artifacts that run without netc: bytecode, any batch size, embedded weights."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import FIXTURES, TARGETS, judge

import netc
from netc.graph.errors import NetcError
from netc.lower.deploy import normalising
from netc.runtime.engine import Executable
from netc.semantics import denote
from netc.verify.probe import draw_examples, draw_weights

CONSUMERS = re.findall(
    r"<!-- not run: [^\n]*-->\n```python\n(.*?)```",
    (Path(__file__).parent.parent / "docs" / "deployment.md").read_text("utf-8"),
    re.S,
)
"""The manual's scripts for jaxlib and for IREE, each of which defines `run`."""

EVERY_SHAPED_OP = """
net shaped(x: [4, 6], ids: index<4>[3]) {
    param w: [6, 6] = normal(1);
    let y = (x @ w)[1:, ::2] + x[ids][:, :3];
    let z = concat([y, erf(y) - batch_mean(y)]) |> flatten;
    (softmax(z) / batch_size, argmax(z))
}
"""


def probe(net, batch):
    weights = draw_weights(net.program(training=True), 0, {})
    return weights, draw_examples(net.graph().signature, batch, 0, {})


def assert_denotes(graph, arguments, results):
    assert {row.status for row in judge(graph, arguments)(results).rows} == {"ok"}


def consumer(script, artifact, monkeypatch):
    monkeypatch.chdir(artifact.parent)
    namespace = {}
    exec(script, namespace)
    return namespace["run"]


@pytest.mark.parametrize("script", [0, 1], ids=["jaxlib", "iree"])
def test_an_artifact_runs_at_two_batch_sizes_without_netc(script, tmp_path):
    if script:
        pytest.importorskip("iree.compiler")
    net = netc.load("cifar8")
    weights, inputs = probe(net, 5)
    net.save_weights(weights, tmp_path / "w.safetensors")
    np.save(tmp_path / "x.npy", inputs["image"])
    command = "compile cifar8 --weights w.safetensors --batch any --format bytecode -o net.mlirbc"
    subprocess.run([sys.executable, "-m", "netc", *command.split()], cwd=tmp_path, check=True)
    program = (
        f"import sys; sys.modules['netc'] = None\n{CONSUMERS[script]}\nimport numpy as np\n"
        "for n in (2, 5): np.save(f'y{n}.npy', run(np.load('x.npy')[:n])[0])"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    for n in (2, 5):
        arguments = weights | {"image": inputs["image"][:n]}
        assert_denotes(net.graph(), arguments, [np.load(tmp_path / f"y{n}.npy")])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["shaped", "gpt", "unet", "tower"])
def test_every_target_takes_any_batch(name, target, tmp_path, monkeypatch):
    net = netc.loads(EVERY_SHAPED_OP) if name == "shaped" else netc.load(FIXTURES / f"{name}.net")
    weights, inputs = probe(net, 3)
    module = net.lower("any", target=target, weights=weights)
    assert [x.name for x in module.graph.signature] == list(inputs)
    (tmp_path / "net.mlirbc").write_bytes(module.bytecode())
    run = consumer(CONSUMERS[0], tmp_path / "net.mlirbc", monkeypatch)
    assert_denotes(net.graph(), weights | inputs, run(*inputs.values()))


@pytest.mark.parametrize("name", ["gpt", "unet"])
def test_iree_takes_any_batch(name, tmp_path, monkeypatch):
    pytest.importorskip("iree.compiler")
    net = netc.load(FIXTURES / f"{name}.net")
    weights, inputs = probe(net, 3)
    (tmp_path / "net.mlirbc").write_bytes(net.lower("any", weights=weights).bytecode())
    run = consumer(CONSUMERS[1], tmp_path / "net.mlirbc", monkeypatch)
    assert_denotes(net.graph(), weights | inputs, run(*inputs.values()))


def test_normalisation_comes_first_and_padding_stays_zero():
    net = netc.loads("net n(x: [2, 3, 3]) { x |> conv2d(1, 3, pad = same) }")
    weights, pixels = net.init(), np.random.default_rng(0).random((2, 2, 3, 3))
    mean, std = np.array([0.5, 0.25]), np.array([0.2, 4.0])
    (y,) = denote(normalising(net.graph(), mean, std), weights | {"x.pixels": pixels})
    expected = net.denote(weights, (pixels - mean[:, None, None]) / std[:, None, None])
    np.testing.assert_allclose(y, expected, rtol=1e-13)
    with pytest.raises(NetcError, match=r"normalise 3 channel\(s\), but x is \[2, 3, 3\]"):
        normalising(net.graph(), [0] * 3, [1] * 3)


@pytest.mark.parametrize("normalise", [True, False])
def test_embedded_weights_bring_their_normalisation(normalise, tmp_path):
    net = netc.loads("net n(x: [2, 3, 3]) { x |> conv2d(1, 3, pad = same) }")
    weights, file = net.init(), tmp_path / "w.safetensors"
    net.save_weights(weights, file, preprocessing=netc.Preprocessing((0.5, 0.25), (0.2, 4.0)))
    pixels = np.random.default_rng(0).random((1, 2, 3, 3), np.float32)
    x = (pixels - np.float32([[[0.5]], [[0.25]]])) / np.float32([[[0.2]], [[4]]])
    module = Executable(net.lower(weights=file, normalise=normalise).text)
    assert [slot.name for slot in module.arguments] == ["x.pixels" if normalise else "x"]
    assert_denotes(net.graph(), weights | {"x": x}, module(pixels if normalise else x))


def test_bytecode_states_its_version():
    module = netc.load("cifar8").lower(2, mode="train")
    assert b"StableHLO_v1.1.0" in module.bytecode()[:32]
    assert b"StableHLO_v1.9.0" in module.bytecode("1.9.0")[:32]
    for version in ("1.0.0", "99.0.0", "1.9", "latest"):
        with pytest.raises(NetcError, match=rf"versions from 1\.1\.0 to .*, not {version}"):
            module.bytecode(version)


def test_what_cannot_be_deployed_is_refused():
    net = netc.load("cifar8")
    with pytest.raises(NetcError, match="any size is for inference"):
        net.lower("any", mode="grad")
    with pytest.raises(NetcError, match="only inference can embed"):
        net.lower(mode="train", weights=net.init())
    with pytest.raises(NetcError, match="whole number"):
        net.lower(2.5)
    with pytest.raises(NetcError, match="up to 2,147,483,647 examples"):
        net.lower(2**63)
