"""IREE, PJRT plugins and child processes, and what a compiled net offers on each engine."""

import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import netc
from netc import NetcError
from netc.runtime.backend import EngineFailure, backend
from netc.runtime.child import Child, Crash
from netc.runtime.isolated import Isolated

needs_iree = pytest.mark.skipif(not find_spec("iree"), reason="needs the iree extra")
IREE = pytest.param("iree", marks=needs_iree)

NET = netc.loads("""
block stage(x: [c, h, w]) { x |> conv2d(3, 3) as conv |> batch_norm as bn |> gelu }
net small(image: [2, 5, 6]) -> [4] {
    image |> stage as stem |> max_pool(3, 2, pad = 1) as pool |> flatten |> dense(4) as head
}""")
WEIGHTS = NET.init(0)
RNG = np.random.default_rng(0)
IMAGES = RNG.standard_normal((35, 2, 5, 6)).astype("f4")
TARGETS = RNG.dirichlet(np.ones(4), 3).astype("f4")
DOUBLE = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = stablehlo.add %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}"""
ENDLESS = """func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %y = stablehlo.while(%i = %x) : tensor<f32> cond {
    %go = stablehlo.compare GT, %i, %x : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %on = stablehlo.not %go : tensor<i1>
    stablehlo.return %on : tensor<i1>
  } do {
    %j = stablehlo.multiply %i, %x : tensor<f32>
    stablehlo.return %j : tensor<f32>
  }
  return %y : tensor<f32>
}"""
PAIR = np.array([1, 2], "f4")


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


# IREE


@needs_iree
def test_iree_infers_at_any_batch():
    model = NET.compile(WEIGHTS, engine="iree")
    assert model.device.startswith("IREE")
    close(model(IMAGES), NET.denote(WEIGHTS, IMAGES))  # a whole piece, and one filled up


@needs_iree
def test_iree_takes_a_step_in_true_float64():
    steps = [NET.compile_step("momentum", engine=x, dtype="f64") for x in ("iree", "reference")]
    actual, expected = (x(WEIGHTS, x.init(), IMAGES[:3], TARGETS, lr=0.5) for x in steps)
    assert actual.loss == pytest.approx(expected.loss, abs=1e-13)
    for name, x in (actual.weights | actual.moments).items():
        assert x.dtype == np.float64
        close(x, (expected.weights | expected.moments)[name], 1e-13)


@needs_iree
def test_a_pools_cotangent_goes_to_the_first_maximum_on_iree():
    net = netc.loads(
        "net n(x: [1, 2, 3]) { param w: [1, 2, 3] = 0; max_pool(x + w, 2, stride = 1) }"
        "loss(y) { sum(y) }"
    )
    gradients = net.compile_grad(engine="iree")(net.init(), [[[1.0, 5, 5], [5, 5, 5]]]).gradients
    assert gradients["w"].tolist() == [[[0, 2, 0], [0, 0, 0]]]


@needs_iree
def test_iree_takes_and_gives_bools_indices_and_scalars():
    net = netc.loads("net n(i: index<3>, m: bool[3], x: [3]) { (m and x > 0, argmax(x), x[i]) }")
    given = [2, 0], [[True, False, True]] * 2, [[1.0, 2, -3], [-1, 0, 4]]
    for x, y in zip(net.compile({}, engine="iree")(*given), net.denote({}, *given), strict=True):
        assert (x.tolist(), x.dtype.kind) == (y.tolist(), y.dtype.kind)


@pytest.mark.parametrize("engine", ["xla", IREE])
def test_an_engine_that_refuses_a_module_says_why(engine):
    text = DOUBLE.replace(
        "stablehlo.add %x, %x : tensor<2xf32>",
        "stablehlo.custom_call @absent(%x) : (tensor<2xf32>) -> tensor<2xf32>",
    )
    with pytest.raises(EngineFailure, match=r"(?s)can't (compile|run).*(absent|custom_call)"):
        backend(engine, "cpu").load(text)(PAIR)


@pytest.mark.parametrize("engine", ["xla", IREE])
def test_an_argument_of_another_type_is_not_misread(engine):
    with pytest.raises(NetcError, match=r"must be float32\[2\], not int32\[2\]"):
        backend(engine).load(DOUBLE)(PAIR.astype("i4"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "iree", None)
    monkeypatch.delitem(sys.modules, "netc.runtime.iree", raising=False)
    with pytest.raises(NetcError, match=r"^the IREE engine needs .*`iree` extra.*$"):
        NET.compile(WEIGHTS, engine="iree")


# Devices and plugins


def test_a_device_is_chosen_by_name():
    assert NET.compile(WEIGHTS, device="cpu").device.startswith("CPU")
    with pytest.raises(NetcError, match=r"no device called abacus here: choose .*cpu"):
        NET.compile(WEIGHTS, device="abacus")
    with pytest.raises(NetcError, match="can't run on cpu"):
        NET.compile(WEIGHTS, engine="reference", device="cpu")


def test_a_path_that_is_no_plugin_is_refused(tmp_path):
    with pytest.raises(NetcError, match="no PJRT plugin at"):
        backend("xla", str(tmp_path / "absent.so"))
    (tmp_path / "text.so").write_text("no library")
    with pytest.raises(NetcError, match=r"can't start .*text\.so as a PJRT plugin"):
        backend("xla", str(tmp_path / "text.so"))


@pytest.mark.skipif("NETC_TEST_PLUGIN" not in os.environ, reason="needs a PJRT plugin's path")
def test_a_plugin_runs_nets_and_leaves_jax_its_own_default():
    path, before = os.environ["NETC_TEST_PLUGIN"], jax.devices()
    model = NET.compile(WEIGHTS, device=path)
    assert model.device.startswith(f"PJRT plugin {Path(path).resolve().name}")
    close(model(IMAGES), NET.denote(WEIGHTS, IMAGES))
    assert jax.devices() == before


# Child processes


def test_a_child_that_dies_is_reported_and_replaced():
    with Child() as child:
        first = child.call(os.getpid)
        child.call(print, "old news", flush=True)
        with pytest.raises(NetcError, match=r"absent\.net"):
            child.call(netc.load, "absent.net")
        with pytest.raises(ZeroDivisionError):
            child.call(divmod, 1, 0)
        assert child.call(os.getpid) == first != os.getpid()
        with pytest.raises(Crash, match=r"^was killed by SIGABRT: Check failed: 3 == 4$"):
            child.call(exec, "import os; print('Check failed: 3 == 4', flush=True); os.abort()")
        with pytest.raises(Crash, match="exited with status 7"):
            child.call(os._exit, 7)
        assert child.call(os.getpid) != first


def test_a_child_that_hangs_is_ended():
    with Child(timeout=0.2) as child, pytest.raises(Crash, match=r"no answer in 0\.2 s"):
        child.call(time.sleep, 1000)


def test_a_busy_child_ends_with_its_parent(tmp_path):
    """The child holds a named pipe open, so reading it ends only once the child has."""
    os.mkfifo(tmp_path / "pipe")
    busy = "import time; kept = open('pipe', 'w'); time.sleep(1000)"
    script = f"from netc.runtime.child import Child; Child().call(exec, {busy!r})"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    parent = subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    with parent, (tmp_path / "pipe").open() as pipe:
        parent.kill()
        assert pipe.read() == ""


def kill_self(_):
    os.kill(os.getpid(), signal.SIGSEGV)


def test_an_isolated_engine_survives_its_crash():
    with Isolated("xla", "cpu") as engine:
        assert engine.facts == backend("xla", "cpu").facts
        double = engine.load(DOUBLE)
        with pytest.raises(NetcError, match="not a valid StableHLO module") as invalid:
            engine.load("nonsense")
        assert not isinstance(invalid.value, EngineFailure)
        with pytest.raises(EngineFailure, match="the XLA engine was killed by SIGSEGV"):
            engine.ask(kill_self)
        assert double(PAIR)[0].tolist() == [2, 4]


@pytest.mark.exhaustive
def test_an_endless_module_is_ended():
    with Isolated("xla", "cpu", timeout=20) as engine:
        with pytest.raises(EngineFailure, match="no answer in 20 s"):
            engine.load(ENDLESS)(np.float32(1))
        assert engine.load(DOUBLE)(PAIR)[0].tolist() == [2, 4]


# Taps


@pytest.mark.parametrize("engine", ["xla", IREE, "reference"])
def test_a_tap_is_its_layers_value(engine):
    """The conv's own value, though the cpu target folds the batch norm into its weights."""
    weights = WEIGHTS | {"stem.bn.scale": np.full(3, 3.0)}
    alone = netc.loads("net n(x: [2, 5, 6]) { conv2d(x, 3, 3) as _ }")
    kernel = {name: weights[f"stem.conv.{name}"] for name in ("weight", "bias")}
    values = NET.compile(weights, engine=engine, taps=["pool", "stem.conv"]).outputs(IMAGES[:2])
    assert list(values) == ["output", "pool", "stem.conv"]
    close(values["stem.conv"], alone.denote(kernel, IMAGES[:2]))
    close(values["pool"].reshape(2, -1) @ weights["head.weight"], values["output"])


def test_a_layer_with_several_values_gives_them_all():
    net = netc.loads("""net n(x: [2]) {
        let (a, b) = split(x, 2) as halves;
        ((a - b) as output) * 10
    }""")
    values = net.compile({}, engine="reference", taps=["halves", "output"]).outputs([5.0, 2.0])
    assert {name: x.tolist() for name, x in values.items()} == {
        "output": [30],
        "halves[0]": [5],
        "halves[1]": [2],
        "output[0]": [3],
    }


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("conv", "did you mean stem.conv?"),
        ("haed", "did you mean head"),
        ("zzz", "only stem, pool"),
    ],
)
def test_an_unknown_tap_gets_advice(path, advice):
    with pytest.raises(NetcError) as caught:
        NET.compile(WEIGHTS, taps=path)
    assert advice in str(caught.value)


# Inside jax


@pytest.mark.device
def test_a_net_is_a_part_of_a_jitted_function():
    model, images = NET.compile(WEIGHTS), IMAGES[:3]
    expected = NET.denote(WEIGHTS, images)
    jitted = jax.jit(lambda x: model(x / 2) + 1)
    close(jitted(2 * images), expected + 1)
    assert "callback" not in jitted.lower(images).as_text()
    close(jax.vmap(model)(images), expected)
    close(jax.jit(lambda x: x + model(images))(1.0), expected + 1)  # on values that it closes over
    assert not jax.config.read("jax_enable_x64")


def test_a_step_runs_in_a_scan():
    net = netc.loads("net n(x: [3]) -> [4] { dense(x, 4) }")
    x, step = IMAGES[:3, 0, 0, :3], net.compile_step()

    def turn(weights, lr):
        weights, _, loss = step(weights, {}, x, TARGETS, lr=lr)
        return weights, loss

    weights, losses = jax.lax.scan(turn, net.init(), jnp.array([0.5, 0.25]))
    halfway, first = turn(net.init(), 0.5)
    expected, second = turn(halfway, 0.25)
    close(losses, [first, second])
    close(weights["dense.weight"], expected["dense.weight"])


def test_jax_differentiates_around_a_net_and_not_through_it():
    model, x = netc.loads("net n(x: [2]) { 3 * x }").compile({}), jnp.ones(2)
    assert jax.jit(lambda x: jax.grad(lambda k: (k * model(x)).sum())(1.0))(x) == 6
    with pytest.raises(NetcError, match="compile_grad"):
        jax.grad(lambda x: model(x).sum())(x)


def test_under_jit_a_stray_index_gives_nans_and_not_a_neighbours_row():
    net = netc.loads("net n(i: index<3>) { embedding(i, 2) }")
    table = net.init()["embedding.weight"]
    rows = np.asarray(jax.jit(net.compile(net.init()))(jnp.array([2, 3, -1])))
    np.testing.assert_array_equal(rows, [table[2], [np.nan] * 2, [np.nan] * 2])


@pytest.mark.parametrize(
    ("body", "options", "shape", "message"),
    [
        ("x", {}, (4, 3), r"has shape \[4, 3\], not \[batch, 2\]"),
        ("x", {"dtype": "f64"}, (4, 2), "needs jax_enable_x64"),
        ("x", {"engine": "reference"}, (4, 2), "only a net that was compiled for the XLA engine"),
        ("x + random([2])", {}, (4, 2), "every call would have the same"),
    ],
)
def test_what_cannot_be_traced_is_refused(body, options, shape, message):
    model = netc.loads(f"net n(x: [2]) {{ {body} }}").compile({}, **options)
    with pytest.raises(NetcError, match=message):
        jax.jit(model)(jnp.ones(shape))


@needs_iree
def test_the_command_ends_quietly_on_iree(tmp_path):
    (source := tmp_path / "n.net").write_text("net n(x: [4]) { x |> dense(3) }")
    line = [sys.executable, "-m", "netc", "verify", source, "--engine", "iree"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "leaked" not in done.stderr
