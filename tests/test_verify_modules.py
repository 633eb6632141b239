"""`verify --module`: reading other producers' modules, binding them, and refusing some."""

import hashlib
import json
import re
from importlib.util import find_spec
from pathlib import Path

import foreign
import jax
import numpy as np
import pytest
from foreign import IMAGES, NAMES, NET, WEIGHTS, export, logits, spec

import netc
from netc import NetcError, Optimizer
from netc.runtime import isolated
from netc.runtime.backend import backend

TWICE = netc.loads("net twice(x: [2]) -> [2] { x + x }")
PAIRS = "tensor<3x2xf32>"


def written(body="stablehlo.add %x, %x : " + PAIRS, name="main", tensor=PAIRS):
    return (
        f"func.func @{name}(%x: {tensor}) -> {tensor} {{\n%y = {body}\nreturn %y : {tensor}\n}}\n"
    )


@pytest.fixture(autouse=True)
def in_process(request, monkeypatch):
    if "child" not in request.node.name:
        monkeypatch.setattr(isolated, "Isolated", foreign.in_process)


# Reading


def test_a_jax_export_passes_by_name_in_a_child_process():
    text = foreign.by_name()
    report = NET.verify(module=text)
    assert (report.verdict, report.bound_by, report.batch) == ("faithful", "name", 3)
    assert report.runs[0].sha256 == hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.skipif(not find_spec("iree"), reason="needs the iree extra")
def test_a_jax_export_passes_on_iree():
    report = NET.verify(module=foreign.by_name(), engine="iree")
    assert report.ok
    assert report.device.startswith("IREE")


def test_a_portable_artifact_is_read(tmp_path):
    (file := tmp_path / "net.bin").write_bytes(
        export(logits, WEIGHTS, IMAGES).mlir_module_serialized
    )
    report = NET.verify(module=file)
    assert (report.verdict, report.bound_by) == ("faithful", "name")


def test_a_module_of_any_batch_is_judged_at_the_one_asked_for():
    (batch,) = jax.export.symbolic_shape("batch")
    for text in (foreign.by_name(images=spec(batch, 2, 6, 6)), NET.lower("any").text):
        report = NET.verify(5, module=text)
        assert (report.verdict, report.batch) == ("faithful", 5)
        assert "any batch" in report.notes[0]


def test_the_one_public_function_is_taken_whatever_its_name():
    helper = written(name="helper").replace("func.func", "func.func private")
    assert TWICE.verify(module=helper + written(name="forward")).ok
    with pytest.raises(NetcError, match="several public functions, @one, @other"):
        TWICE.verify(module=written(name="one") + written(name="other"))


def test_a_file_saved_on_windows_is_read(tmp_path):
    (file := tmp_path / "m.mlir").write_text(written(), "utf-8-sig", newline="\r\n")
    assert TWICE.verify(module=file).ok


def test_float64_is_taken_from_the_signature():
    report = TWICE.verify(module=written().replace("f32", "f64"))
    assert (report.verdict, report.dtype) == ("faithful", "f64")


ALL_REDUCE = f""""stablehlo.all_reduce"(%x) ({{
^bb0(%a: tensor<f32>, %b: tensor<f32>):
  %c = stablehlo.add %a, %b : tensor<f32>
  stablehlo.return %c : tensor<f32>
}}) {{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}} : ({PAIRS}) -> {PAIRS}"""
UNREADABLE = {
    "uses stablehlo.all_reduce": written(ALL_REDUCE),
    "the custom call @cudnn": written(f"stablehlo.custom_call @cudnn(%x) : ({PAIRS}) -> {PAIRS}"),
    "no valid StableHLO": written("stablehlo.add %x"),
    "no valid StableHLO module": b"ML\xefR\x01 cut short",
    "neither UTF-8 text nor": b"\xff\xfe\x00",
    "no public function": b"",
    "print it whole": written(f"stablehlo.constant dense_resource<__elided__> : {PAIRS}"),
    "tensors of reals": written().replace("f32", "complex<f32>"),
    "can't read absent.mlir": "absent.mlir",
    "the undefined function @g": f"func.func private @g({PAIRS}) -> {PAIRS}\n"
    + written(f"call @g(%x) : ({PAIRS}) -> {PAIRS}").replace("%x", "%arg0"),
    "not Exported: of a JAX export, give": export(lambda x: x + x, spec(3, 2)),
}


@pytest.mark.parametrize("reason", UNREADABLE)
def test_what_cannot_run_is_refused_by_name(reason):
    with pytest.raises(NetcError, match=reason):
        TWICE.verify(module=UNREADABLE[reason])


def test_an_engine_that_dies_in_its_child_process_is_reported(monkeypatch):
    monkeypatch.setattr(isolated, "_run", foreign.abort)
    report = TWICE.verify(module=written())
    assert report.verdict == "inconclusive"
    assert "the XLA engine was killed by SIGABRT" in str(report)


# Binding


def test_arguments_without_names_are_bound_by_position():
    report = NET.verify(module=foreign.by_position())
    assert (report.verdict, report.bound_by) == ("faithful", "position")


def test_a_failure_by_position_prints_the_binding():
    names = [x.replace("scale", "?").replace("shift", "scale").replace("?", "shift") for x in NAMES]
    report = NET.verify(module=foreign.by_position(names))
    assert report.verdict == "unfaithful"
    assert re.search(r"argument 2 .* float32\[4\] +first\.bn\.scale", str(report))
    assert report.wrong_layers[0].name == "first.bn"


def test_a_table_of_misfits_blames_only_what_is_at_fault():
    text = export(lambda x: jax.numpy.tile(x[:2], (3, 1)), spec(5)).mlir_module()
    with pytest.raises(NetcError) as error:
        TWICE.verify(module=text)
    assert str(error.value).count("another shape") == 1


def test_a_draft_transposes_a_square_pointwise_kernel():
    net = netc.loads("net mix(x: [3, 4, 4]) { x |> conv2d(3, 1, bias = false) as conv }")
    text = export(lambda x, k: x @ k[0, 0], spec(2, 4, 4, 3), spec(1, 1, 3, 3)).mlir_module()
    assert '"conv.weight", transpose = [2, 3, 1, 0]' in net.draft_binding(text)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_draft_lays_a_square_matrix_as_the_others_lie(tmp_path, transposed):
    """Transposed, this is the signature that PyTorch's exports have."""
    net = netc.loads("net n(x: [6]) { x |> dense(4) |> tanh |> dense(4) }")

    def forward(states, x):
        first, second = (w.T if transposed else w for w in states[::2])
        return jax.numpy.tanh(x @ first + states[1]) @ second + states[3]

    shapes = [x.type.shape[:: -1 if transposed else 1] for x in net.weights]
    *states, x = (jax.ShapeDtypeStruct(shape, "float32") for shape in [*shapes, (3, 6)])
    text = jax.export.export(jax.jit(forward))(states, x).mlir_module()
    (tmp_path / "b.toml").write_text(net.draft_binding(text))
    assert net.verify(module=text, binding=tmp_path / "b.toml").ok


def test_a_flattened_image_is_accepted():
    assert NET.verify(module=foreign.by_name(images=spec(3, 72))).ok


def test_a_step_may_return_only_the_params():
    report = NET.verify(module=foreign.step(0.5), mode="train", optimizer=Optimizer(lr=0.5))
    assert report.ok
    assert [row.result for row in report.runs[0].rows] == foreign.PARAMS
    assert "leaves out first.bn.mean, first.bn.variance, second.bn.mean and 2 more" in str(report)
    with pytest.raises(NetcError, match=r"no argument for \S+; if .* give it as --lr"):
        NET.verify(module=foreign.step(0.5), mode="train")


@pytest.mark.parametrize(
    ("rate", "decay", "lost"),
    [(1e-7, 0, "the step of"), (1e-30, 0, "the step of"), (0.01, 1e-6, "weight decay")],
)
def test_a_step_that_cannot_be_seen_is_inconclusive(rate, decay, lost):
    optimizer = Optimizer(lr=rate, weight_decay=decay)
    report = NET.verify(module=foreign.step(rate), mode="train", optimizer=optimizer)
    assert report.verdict == "inconclusive"
    assert report.doubts[0].startswith(lost)


def test_embedded_weights_need_the_same_weights():
    weights = NET.init(1)
    text = export(lambda image: logits(weights, image), IMAGES).mlir_module()
    assert NET.verify(module=text, weights=weights).ok
    other = NET.verify(module=text, weights=NET.init(2), locate=False)
    assert other.verdict == "unfaithful"
    assert "is taken to embed the weights that were given" in str(other)
    assert "in another order" not in str(other)
    with pytest.raises(NetcError, match="give the same ones as --weights"):
        NET.verify(module=text)


def test_a_signature_that_does_not_fit_is_shown_side_by_side():
    with pytest.raises(NetcError) as refusal:
        NET.verify(module=channels_last())
    rows = [re.split(r"  +", line.strip()) for line in str(refusal.value).splitlines()]
    image = "image", "float32[3, 6, 6, 2]", "image", "float32[3, 2, 6, 6]", "another layout?"
    assert ["argument 12", *image] in rows
    assert ["argument 13", "gain", "float32[]", "?", "the net has no such value"] in rows


def test_a_batch_that_disagrees_with_the_module_is_refused():
    with pytest.raises(NetcError, match="batch is to be 2, but the module takes a batch of 3"):
        TWICE.verify(2, module=written())


def channels_last():
    """With another layout of the image, a further argument and a further result."""

    def function(w, image, gain):
        return logits(w, gain * image.transpose(0, 3, 1, 2)), image.sum()

    return export(function, WEIGHTS, spec(3, 6, 6, 2), spec()).mlir_module()


def test_a_drafted_binding_is_edited_and_used(command):
    Path("small.net").write_text(foreign.SOURCE)
    Path("m.mlir").write_text(channels_last())
    line = "verify small.net --module m.mlir"
    assert command(f"{line} --draft-binding b.toml").status == 0
    draft = Path("b.toml").read_text()
    assert '{ value = "image", transpose = [0, 2, 3, 1] }' in draft
    unedited = command(f"{line} --binding b.toml")
    assert (unedited.status, "is yet to be given" in unedited.err) == (2, True)

    for gain, status in ((1, 0), (1.001, 1)):
        edited = draft.replace('value = "?"', f"constant = {gain}", 1)
        Path("b.toml").write_text(edited.replace('value = "?"', "ignore = true"))
        done = command(f"{line} --binding b.toml --json --no-locate")
        assert (done.status, json.loads(done.out)["bound_by"]) == (status, "file")
    assert "may hold your edits" in command(f"{line} --draft-binding b.toml").err


@pytest.mark.parametrize("batch", [3, 5])
def test_a_draft_does_not_take_a_kernel_for_the_images(batch):
    net = netc.loads("net n(x: [3, 4, 4]) { x |> conv2d(4, 1) as a |> conv2d(4, 3) as b }")
    specs = spec(1, 1, 3, 4), spec(4), spec(3, 3, 4, 4), spec(4), spec(batch, 4, 4, 3)
    draft = net.draft_binding(export(lambda *all: sum(x.sum() for x in all), *specs).mlir_module())
    bound = re.findall(r'^  { value = "(.*)"', draft, re.M)
    assert bound[:5] == ["a.weight", "a.bias", "b.weight", "b.bias", "x"]


def test_a_binding_splits_an_axis_that_was_flattened_in_another_order(tmp_path):
    net = netc.loads("net n(x: [2, 3]) -> [4] { x |> flatten |> dense(4, bias = false) as out }")

    def function(x, w):
        return jax.numpy.dot(x.transpose(0, 2, 1).reshape(5, 6), w, precision="highest")

    text = export(function, spec(5, 2, 3), spec(6, 4)).mlir_module()
    (file := tmp_path / "b.toml").write_text(
        'version = 1\nresults = [{ value = "output" }]\narguments = [{ value = "x" },\n'
        '{ value = "out.weight", split = [2, 3, 4], transpose = [1, 0, 2] }]'
    )
    assert net.verify(module=text, binding=file).ok
    assert not net.verify(module=text, locate=False).ok


@pytest.mark.parametrize(
    ("argument", "result", "reason"),
    [
        ('{ value = "x" }', "{ ignore = true }", "nothing to judge"),
        ('{ value = "y" }', '{ value = "output" }', "the net has no such value"),
        ("{ constant = 1 }", '{ value = "output" }', "doesn't fit|no argument for x"),
        ('{ value = "x", transpose = [0, 0] }', '{ value = "output" }', "another shape"),
        ('{ value = "x", transpose = "01" }', '{ value = "output" }', "list of whole numbers"),
        ('{ value = "x", layout = [0, 1] }', '{ value = "output" }', "has `layout`"),
        ('{ value = "x" }, { value = "x" }', '{ value = "output" }', "missing"),
        ("{ value = x }", "", "not a binding file in TOML"),
    ],
)
def test_a_wrong_binding_file_is_refused(tmp_path, argument, result, reason):
    file = tmp_path / "b.toml"
    file.write_text(f"version = 1\narguments = [{argument}]\nresults = [{result}]")
    with pytest.raises(NetcError, match=reason):
        TWICE.verify(module=written(), binding=file)


# The faults of XLA:CPU in jax 0.10.2, which hand-written modules meet and netc's own avoid

NEGATIVE_PADDING = """
func.func @forward(%x: tensor<1x15x6x8xf32>, %kernel: tensor<8x8xf32>) -> tensor<1x15x2x8xf32> {
  %k = stablehlo.reshape %kernel : (tensor<8x8xf32>) -> tensor<1x1x8x8xf32>
  %y = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
    window = {pad = [[0, 0], [-5, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
    : (tensor<1x15x6x8xf32>, tensor<1x1x8x8xf32>) -> tensor<1x15x2x8xf32>
  return %y : tensor<1x15x2x8xf32>
}"""
SCALED_SOFTMAX = """
func.func @forward(%x: tensor<1x3xf32>) -> tensor<1x3xf32> {
  %root = stablehlo.constant dense<1.7320508> : tensor<1x3xf32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %scaled = stablehlo.divide %x, %root : tensor<1x3xf32>
  %top = stablehlo.reduce(%scaled init: %least) applies stablehlo.maximum across dimensions = [1]
    : (tensor<1x3xf32>, tensor<f32>) -> tensor<1xf32>
  %tops = stablehlo.broadcast_in_dim %top, dims = [0] : (tensor<1xf32>) -> tensor<1x3xf32>
  %shifted = stablehlo.subtract %scaled, %tops : tensor<1x3xf32>
  %e = stablehlo.exponential %shifted : tensor<1x3xf32>
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<1x3xf32>, tensor<f32>) -> tensor<1xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<1xf32>) -> tensor<1x3xf32>
  %y = stablehlo.divide %e, %sums : tensor<1x3xf32>
  return %y : tensor<1x3xf32>
}"""
ROW_MAX = """
func.func @forward(%x: tensor<1x1x64x128xf32>) -> tensor<1x1x64xf32> {
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %y = stablehlo.reduce(%x init: %least) applies stablehlo.maximum across dimensions = [3]
    : (tensor<1x1x64x128xf32>, tensor<f32>) -> tensor<1x1x64xf32>
  return %y : tensor<1x1x64xf32>
}"""
MAX_POOL = """
func.func @forward(%x: tensor<1x1x64x128xf32>) -> tensor<1x1x32x64xf32> {
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %y = "stablehlo.reduce_window"(%x, %least) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.maximum %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) {window_dimensions = array<i64: 1, 1, 2, 2>, window_strides = array<i64: 1, 1, 2, 2>}
    : (tensor<1x1x64x128xf32>, tensor<f32>) -> tensor<1x1x32x64xf32>
  return %y : tensor<1x1x32x64xf32>
}"""
ONE_NAN = np.zeros((1, 1, 64, 128), "f4")
ONE_NAN[0, 0, 17, 33] = np.nan
XLA_FAULTS = {
    "negative padding": (
        """net n(x: [15, 6, 8]) {
            let y = x[:, 5:6, :] |> dense(8, bias = false) as kernel;
            concat([y, 0 * y], axis = 1)
        }""",
        NEGATIVE_PADDING,
        np.random.default_rng(0).standard_normal((1, 15, 6, 8), "f4"),
    ),
    "scaled softmax": (
        "net n(x: [3]) { softmax(x / sqrt(3)) }",
        SCALED_SOFTMAX,
        np.float32([[1e10, 2e10, 3e10]]),
    ),
    "NaN through a row's max": ("net n(x: [1, 64, 128]) { max(x, axes = [2]) }", ROW_MAX, ONE_NAN),
    "NaN through a max-pool": ("net n(x: [1, 64, 128]) { max_pool(x, 2) }", MAX_POOL, ONE_NAN),
}


@pytest.mark.parametrize("fault", XLA_FAULTS)
def test_a_fault_of_xla_is_flagged_where_it_exists(fault):
    source, text, inputs = XLA_FAULTS[fault]
    net = netc.loads(source)
    assert net.verify(1, inputs=inputs, device="cpu").ok
    weights = net.init()
    (actual,) = backend("xla", "cpu").load(text.replace("@forward", "@main"))(
        inputs, *weights.values()
    )
    right = np.allclose(actual, net.denote(weights, inputs), atol=1e-3, equal_nan=True)
    assert not right or jax.__version__ != "0.10.2"
    verdict = net.verify(module=text, inputs=inputs, device="cpu", locate=False).verdict
    assert verdict == ("faithful" if right else "unfaithful")
