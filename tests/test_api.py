"""The Python interface, and the arrays and weight files that it takes."""

import json
import struct

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from support import FIXTURES

import netc
from netc import NetcError
from netc.runtime import files

SOURCE = """
const eps = 1e-5;
net tiny(image: [3, 4, 5]) -> [2] {
    image |> conv2d(4, 3) as conv |> batch_norm(eps) as bn |> relu |> flatten |> dense(2) as out
}
"""
NET = netc.loads(SOURCE)
WEIGHTS = NET.init(seed=0)
IMAGES = np.random.default_rng(0).standard_normal((3, 3, 4, 5)).astype(np.float16).astype("f4")


@pytest.fixture(scope="module")
def model():
    return NET.compile(WEIGHTS)


def test_the_two_meanings(model):
    expected, actual = NET.denote(WEIGHTS, IMAGES), model(IMAGES)
    assert (type(actual), actual.dtype, expected.dtype) == (np.ndarray, np.float32, np.float64)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    np.testing.assert_array_equal(model(image=IMAGES), actual)


def test_init_is_in_signature_order_and_follows_its_seed():
    assert list(WEIGHTS) == [x.name for x in NET.graph().signature[1:]]
    assert all((x == WEIGHTS[name]).all() for name, x in NET.init(0).items())
    assert (NET.init(1)["conv.weight"] != WEIGHTS["conv.weight"]).all()


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.astype(np.float64),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(">f4"),
        np.asfortranarray,
        lambda x: x[..., ::-1].copy()[..., ::-1],
        lambda x: x.tolist(),
    ],
)
def test_an_array_in_any_form_gives_the_same_result(model, form):
    np.testing.assert_array_equal(model(form(IMAGES)), model(IMAGES))


def test_one_example_needs_no_batch_axis(model):
    np.testing.assert_array_equal(model(IMAGES[0]), model(IMAGES[:1])[0], strict=True)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES[:, :2], r"image has shape \[3, 2, 4, 5\], not \[batch, 3, 4, 5\]"),
        (IMAGES.transpose(0, 2, 3, 1), "channels-last"),
        (IMAGES.astype(np.int32), "image must hold floating-point numbers, not int32"),
        (np.zeros((1, 3, 4, 5), np.uint8), "0–255"),
        (IMAGES[:0], "no examples"),
        (IMAGES.astype(float) * 1e300, "too large for float32"),
        ([[1.0], [1.0, 2.0]], "not an array"),
    ],
)
def test_a_wrong_input_is_refused_by_name(model, images, message):
    with pytest.raises(NetcError, match=message):
        model(images)


@pytest.mark.parametrize("engine", ["xla", "reference"])
@pytest.mark.parametrize("index", [3, -1, 2**32])
def test_an_index_out_of_range_is_an_error(engine, index):
    net = netc.loads(
        "net n(token: index<3>) -> [3] { token |> embedding(3, 3) }"
        "loss(y) against (label: index<3>) { cross_entropy(y, label) }"
    )
    with pytest.raises(NetcError, match=f"token holds {index}, but index<3> runs from 0 to 2"):
        net.compile(net.init(), engine=engine)([0, index])
    with pytest.raises(NetcError, match=f"label holds {index}"):
        net.compile_grad(engine=engine)(net.init(), [0, 1], [0, index])


def test_several_inputs_go_by_position_or_by_name_and_have_one_batch():
    net = netc.load(FIXTURES / "tower.net")
    first, second = net.graph().taking("input")
    a, b = (np.ones(x.type.batched(2)) * n for n, x in enumerate((first, second)))
    weights = net.init()
    by_name = net.denote(weights, **{second.name: b, first.name: a})
    np.testing.assert_array_equal(by_name, net.denote(weights, a, b))
    with pytest.raises(NetcError, match="numbers of examples differ"):
        net.denote(weights, a, b[:1])
    with pytest.raises(NetcError, match=f"{second.name} is missing"):
        net.denote(weights, a)


def test_wrong_weights_are_all_listed_by_name():
    weights = WEIGHTS | {
        "out.weight": WEIGHTS["out.weight"].T,
        "out.bias": np.zeros(2, int),
        "bn.variance": -WEIGHTS["bn.variance"],
    }
    weights["conv.wieght"] = weights.pop("conv.weight")
    with pytest.raises(NetcError) as caught:
        NET.compile(weights)
    assert str(caught.value).splitlines() == [
        "wrong weights:",
        "  conv.weight is missing",
        "  conv.wieght is unknown; did you mean conv.weight?",
        "  out.weight has shape [2, 80], not [80, 2]: is it transposed?",
        "  out.bias must hold floating-point numbers, not int64",
        "  bn.variance holds -1, outside its range [0, inf]",
    ]


@pytest.mark.parametrize("engine", ["xla", "reference"])
def test_a_model_keeps_its_own_weights(engine):
    weights = NET.load_weights(NET.init(), "f64" if engine == "reference" else "f32")
    model = NET.compile(weights, engine=engine)
    before = model(IMAGES)
    for x in weights.values():
        x += 1
    np.testing.assert_array_equal(model(IMAGES), before)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_weights_come_back_from_a_file_whole_and_in_order(tmp_path, dtype):
    weights = {k: np.asfortranarray(x / 3) for k, x in NET.load_weights(WEIGHTS, dtype).items()}
    NET.save_weights(weights, tmp_path / "w.safetensors")
    stored = NET.load_weights(tmp_path / "w.safetensors", dtype)
    assert list(stored) == list(weights)
    for name, x in weights.items():
        np.testing.assert_array_equal(stored[name], x, strict=True)


def test_format_1_opens(tmp_path):
    """Byte by byte, so that a change to the writer can't hide a change to the reader."""
    metadata = {"netc.format": "1", "netc.net": "n", "netc.consts": '{"k": 2}'}
    tensor = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    header = json.dumps({"__metadata__": metadata, "w": tensor}).encode()
    path = tmp_path / "w.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header + struct.pack("<2f", 1.5, -2))
    net = netc.loads("const k = 2; net n(x: [k]) -> [k] { param w: [k] = 0; x * w }")
    assert net.denote(path, [2.0, 3.0]).tolist() == [3, -6]


def test_weights_made_for_other_consts_are_refused(tmp_path):
    NET.save_weights(WEIGHTS, tmp_path / "w.safetensors")
    with pytest.raises(NetcError, match=r"made for eps = 1e-05, but the net has eps = 0\.001"):
        netc.loads(SOURCE, eps=1e-3).compile(tmp_path / "w.safetensors")


def test_a_file_from_elsewhere_loads_and_one_from_the_future_is_refused(tmp_path):
    path = tmp_path / "w.safetensors"
    halves = {name: x.astype(ml_dtypes.bfloat16) for name, x in WEIGHTS.items()}
    safetensors.numpy.save_file(halves, path)
    assert (NET.load_weights(path)["out.weight"] == halves["out.weight"]).all()
    safetensors.numpy.save_file(WEIGHTS, path, {"netc.format": "2"})
    with pytest.raises(NetcError, match="has format 2"):
        NET.load_weights(path)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch, failure):
    def fail(_):
        raise failure

    path = tmp_path / "w.safetensors"
    path.write_bytes(b"old")
    monkeypatch.setattr(files.os, "fsync", fail)
    with pytest.raises((NetcError, KeyboardInterrupt)):
        NET.save_weights(WEIGHTS, path)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    "call",
    [
        lambda: NET.lower(target="tpu"),
        lambda: NET.lower(mode="fit"),
        lambda: NET.lower(batch=0),
        lambda: NET.compile(WEIGHTS, engine="torch"),
        lambda: NET.verify(dtype="f16"),
        lambda: NET.verify(batch=2, inputs=IMAGES),
        lambda: NET.init(seed=-1),
    ],
)
def test_a_wrong_option_is_refused(call):
    with pytest.raises(NetcError):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: netc.load(None), "expected a net's name or path, not NoneType"),
        (lambda net: netc.loads(b"net"), "expected a net's source as text, not bytes"),
        (lambda net: net.init(seed=None), "seed must be a whole number of at least 0, not None"),
        (lambda net: net.init(seed=1.5), "seed must be a whole number"),
        (lambda net: net.lower(batch=2.0), "batch must be a whole number of at least 1"),
        (lambda net: netc.Optimizer(lr="0.1"), "lr must be a positive number, not '0.1'"),
        (lambda net: netc.Optimizer("adamw", betas=0.9), "betas must be two numbers"),
        (lambda net: netc.Optimizer("adamw", betas=(0.9,)), "betas must be two numbers"),
        (lambda net: netc.Optimizer("sgd", momentum=0.5), "momentum needs optimizer momentum"),
        (lambda net: netc.Optimizer("momentum", epsilon=1), "epsilon needs optimizer adamw"),
        (lambda net: net.compile_grad()("w.safetensors"), "weights must be a dict of arrays"),
        (lambda net: net.compile_step()(net.init(), None, lr=1), "optimizer state must be a dict"),
        (lambda net: net.compile_step()(net.init(), {}, lr=np.nan), "lr must be a finite number"),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused_by_name(call, message):
    with pytest.raises(netc.NetcError, match=message):
        call(netc.loads("net n(x: [4]) { x |> dense(2) }"))


def test_a_const_may_come_from_numpy():
    text = "const on = false; const sizes = [1]; net n(x: [..sizes]) { x }"
    net = netc.loads(text, on=np.True_, sizes=np.array([2, 3]))
    assert json.dumps(net.consts) == '{"on": true, "sizes": [2, 3]}'
