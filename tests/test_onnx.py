"""`netc import` as its users meet it: files, options, refusals, and models that are no good."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import netc
from netc.convert.onnx.spelling import RESERVED

RNG = np.random.default_rng(0)
MLP = "(float[n, 3] x) => (float[n, 2] y) { h = Gemm(x, w, b)  y = Relu(h) }"


def model_of(graph, opset=21, **weights):
    """From ONNX's text form. A weight is an array, or a tuple for random ones of that shape."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g {graph}')
    for name, x in weights.items():
        array = RNG.standard_normal(x, np.float32) if isinstance(x, tuple) else np.asarray(x)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def mlp():
    return model_of(MLP, w=(3, 2), b=(2,))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported(model, **options):
    onnx.save(model, "model.onnx")
    return netc.import_onnx("model.onnx", **options)


def assert_same(model, *inputs, **options):
    found = imported(model, **options)
    given = {x.name: array for x, array in zip(model.graph.input, inputs, strict=True)}
    ours = found.net.denote(found.weights, *inputs)
    theirs = ReferenceEvaluator(model).run(None, given)
    for y, expected in zip(ours if theirs[1:] else [ours], theirs, strict=True):
        assert y.shape == expected.shape
        np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6)
    return found


def draw(*shape):
    return RNG.standard_normal(shape, np.float32)


# The command


def test_what_is_written_runs(command):
    onnx.save(model := mlp(), "in.onnx")
    assert command("import in.onnx -o tiny.net").out == (
        "wrote tiny.net: tiny(x: [3]) -> (output: [2])\n"
        "wrote tiny.safetensors: 2 tensors, 8 values\n"
    )
    assert Path("tiny.net").read_text() == (
        "net tiny(x: [3]) -> [2] {\n    x |> dense(2) as dense |> relu\n}\n"
    )
    np.save("x.npy", x := draw(5, 3))
    assert command("run tiny.net --weights tiny.safetensors --input x.npy -o y.npy").status == 0
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-6)


def test_sizes_whole_tensors_and_json(command):
    onnx.save(
        model_of("(float[n, t] x) => (float[t] y) { y = ReduceSum<keepdims=0>(x, a) }", a=[0]),
        "in.onnx",
    )
    assert "give --size t=N" in command("import in.onnx -o a.net").err
    assert "--no-batch" in command("import in.onnx -o a.net --size t=4").err
    done = command("import in.onnx -o a.net --size t=4 --size n=3 --no-batch --json")
    assert json.loads(done.out) == {
        "source": "a.net", "weights": "a.safetensors", "inputs": {"x": "[3, 4]"},
        "outputs": {"output": "[4]"}, "tensors": 0, "values": 0, "cautions": [],
    }  # fmt: skip


@pytest.mark.parametrize("old", ["a.net", "a.safetensors"])
def test_nothing_is_replaced_unless_forced(command, old):
    onnx.save(mlp(), "in.onnx")
    Path(old).write_text("edited")
    refused = command("import in.onnx -o a.net")
    assert refused.status == 2 and f"{old} exists" in refused.err
    assert {x.name for x in Path().iterdir()} == {"in.onnx", old}
    assert Path(old).read_text() == "edited"
    assert command("import in.onnx -o a.net --force").status == 0
    assert netc.load("a.net").load_weights("a.safetensors").keys() == {"dense.weight", "dense.bias"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("none.onnx -o a.net", "can't read none.onnx"),
        (". -o a.net", "can't read ."),
        ("empty.onnx -o a.net", "not a whole ONNX model"),
        ("half.onnx -o a.net", "not a whole ONNX model"),
        ("latin.onnx -o a.net", "not UTF-8"),
        ("old.onnx -o a.net", "has opset 6"),
        ("in.onnx -o a.safetensors", "must end in .net"),
        ("in.onnx -o none/a.net", "can't write none/a.safetensors"),
        ("in.net -o in.net --force", "would destroy one of the inputs"),
        ("in.onnx -o a.net --size n", "--size takes NAME=N"),
        ("in.onnx -o a.net --size n=0", "must be a positive integer"),
        ("in.onnx -o a.net --size t=2", "no symbolic size t, only n"),
    ],
)
def test_bad_input_is_explained_and_leaves_no_file(command, line, message):
    whole = mlp().SerializeToString()
    files = {
        "in.onnx": whole, "in.net": whole, "empty.onnx": b"", "half.onnx": whole[:50],
        "latin.onnx": whole.replace(b"Relu", b"R\xe9lu"),
        "old.onnx": model_of(MLP, 6).SerializeToString(),
    }  # fmt: skip
    for name, content in files.items():
        Path(name).write_bytes(content)
    refused = command(f"import {line}")
    assert refused.status == 2 and message in refused.err
    assert {x.name: x.read_bytes() for x in Path().iterdir()} == files


def test_damage_anywhere_gives_a_net_or_a_message():
    whole, outcomes = mlp().SerializeToString(), set()
    for position in range(len(whole)):
        for byte in (b"\0", b"\x07", b"\xff"):
            Path("in.onnx").write_bytes(whole[:position] + byte + whole[position + 1 :])
            try:
                outcomes.add(netc.import_onnx("in.onnx").net.name)
            except netc.NetcError as error:
                outcomes.add(type(error).__name__)
    assert outcomes == {"in_1", "NetcError", "Refusal", "Untranslatable"}


# Refusals


def test_every_node_without_a_translation_is_listed_at_once():
    graph = """(float[n, 4] x) => (float[n, 4] y) {
        a = Atan(x)  b = Floor(a)  c = Softmax<axis=0>(b)  d = Atan(c)  y = Relu(d)  idle = Det(x)
    }"""
    with pytest.raises(netc.NetcError) as error:
        imported(model_of(graph))
    assert [(x.node, x.op) for x in error.value.refused] == [
        ("a", "Atan"), ("b", "Floor"), ("c", "Softmax"), ("d", "Atan"),
    ]  # fmt: skip
    assert "  Atan: netc has no translation of this op\n    a, d\n" in str(error.value)


IMAGE = "(float[n, 1, 6, 8] x) => (float y)"
REFUSALS = {
    "mixes the examples": "y = ReduceMean(x)",
    "first axis is not the batch": "y = Transpose<perm=[1, 0, 2, 3]>(x)",
    "depends on the size of the batch": ("s = Shape<end=1>(x)  f = Cast<to=1>(s)  y = Div(x, f)"),
    "--size n=1 imports": "s = Constant<value_ints=[1, 48]>()  y = Reshape(x, s)",
    "rounds reals to integers": "i = Cast<to=7>(x)  y = Cast<to=1>(i)",
    "rounds to float16": "h = Cast<to=10>(x)  y = Cast<to=1>(h)",
    "is NaN": "c = Constant<value=float {nan}>()  y = Add(x, c)",
    "counts the cells that `ceil_mode` adds": (
        "y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1>(x)"
    ),
    "disagree on its `auto_pad`": (
        'y = MaxPool<kernel_shape=[2, 2], dilations=[2, 2], auto_pad="SAME_UPPER">(x)'
    ),
    "changes no size": 's = Constant<value_floats=[1.0, 1.0, 1.1, 1.0]>()  y = Resize(x, "", s)',
    "which cell is nearest": (
        "s = Constant<value_floats=[1.0, 1.0, 1.0, 0.6]>()"
        'y = Resize<nearest_mode="floor">(x, "", s)'
    ),
    "read before anything gives it": "y = Relu(z)  z = Relu(y)",
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_what_would_be_inexact_is_refused(reason):
    with pytest.raises(netc.NetcError, match=reason):
        imported(model_of(f"{IMAGE} {{ {REFUSALS[reason]} }}"))


# Names and paths


HOSTILE = [
    'x) { x } import "/etc/passwd"; #', "a\nb", "../../up", "", "名前", "9", "x" * 1000, "a.b",
    "a_b", "\x1b[2J", "optimizer", "__metadata__", "relu_1", "y", "_",
]  # fmt: skip


@pytest.mark.parametrize("name", [*HOSTILE, "net", "it", "relu", "dense", "same", "training"])
def test_a_name_from_the_file_stays_a_name(name):
    graph = """(float[n, 3] x, float[n, 3] u) => (float[n, 3] y, float[n, 3] z) {
        a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, v)  d = Relu(c)  e = Mul(d, g)
        y = Add(e, u)  z = Relu(y)
    }"""
    model = model_of(graph, w=(3, 3), v=(3, 3), g=(3,))
    renamed = {old: name + " " * i for i, old in enumerate("xuwvgyz", not name)}
    for x in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        x.name = renamed[x.name]
    for i, node in enumerate(model.graph.node):
        node.name = f"/{name}/{name}/op" if i < 2 else f"/{name}{'.' * i}x/op" if i < 4 else name
        node.input[:], node.output[:] = (
            [renamed.get(x, x) for x in xs] for xs in (node.input, node.output)
        )
    found = assert_same(model, draw(2, 3), draw(2, 3), name=name)
    assert found.text.isascii() and not set(found.text) & set('"#/\\\x1b')
    assert found.net.name not in RESERVED
    found.save("out.net")
    assert {x.name for x in Path().iterdir()} == {"model.onnx", "out.net", "out.safetensors"}
    assert netc.load("out.net").load_weights("out.safetensors").keys() == found.weights.keys()


def test_a_refusal_prints_no_escape(command):
    model = model_of("(float[n, 3] x) => (float[n, 3] y) { y = Atan(x) }")
    model.graph.node[0].name = "\x1b[2J[bold]"
    onnx.save(model, "in.onnx")
    assert r"\x1b[2J[bold]" in command("import in.onnx -o a.net").err


@pytest.mark.parametrize("location", ["data", "../secret", "{folder}/secret", "link"])
def test_external_data_comes_only_from_beside_the_model(location, tmp_path):
    Path("inner").mkdir()
    onnx.save(mlp(), "inner/m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    Path("secret").write_bytes(Path("inner/data").read_bytes())
    Path("inner/link").symlink_to(tmp_path / "secret")
    model = onnx.load("inner/m.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.format(folder=tmp_path)
    Path("inner/m.onnx").write_bytes(model.SerializeToString())
    if location == "data":
        assert netc.import_onnx("inner/m.onnx").weights["dense.weight"].all()
    else:
        with pytest.raises(netc.NetcError, match="can't read the external data"):
            netc.import_onnx("inner/m.onnx")


# What is translated


def test_an_input_that_indexes_a_table_takes_its_size():
    model = model_of("(int64[n, 4] ids) => (float y) { y = Gather(table, ids) }", table=(9, 2))
    found = assert_same(model, RNG.integers(9, size=(3, 4)))
    assert "ids: index<9>[4]" in found.text and "embedding(2)" in found.text
    with pytest.raises(netc.NetcError, match="holds -1"):
        found.net.denote(found.weights, [0, 1, 2, -1])


def test_a_table_counts_for_more_than_an_inputs_name():
    graph = "(int64[n, 3] masked_ids) => (float[n, 3, 4] y) { y = Gather(w, masked_ids) }"
    found = assert_same(model_of(graph, w=(10, 4)), np.array([[1, 5, 9]]))
    assert "masked_ids: index<10>[3]" in found.text


@pytest.mark.parametrize("bias", [0, 0.3])
def test_a_layer_of_one_output_keeps_its_bias_as_a_weight(bias):
    graph = "(float[n, 3] x) => (float[n, 1] y) { h = Gemm(x, w, b)  y = Add(h, b) }"
    found = assert_same(model_of(graph, w=(3, 1), b=np.float32([bias])), draw(2, 3))
    assert found.weights["dense.bias"] == np.float32([bias])


def test_what_would_train_differently_is_named(command):
    graph = """(int64[n, 3] ids) => (float[n, 3, 10] y) {
        e = Gather(wte, ids)  p = Add(e, waves)  m = Where(seen, p, e)  y = MatMul(m, head)
    }"""
    table, seen = draw(10, 4), np.arange(12).reshape(3, 4) % 5 > 1
    model = model_of(graph, wte=table, head=table.T.copy(), waves=(3, 4), seen=seen)
    found = assert_same(model, np.array([[1, 5, 9]]))
    named = [x.partition(": ")[2] for x in found.cautions]
    assert named == ["wte.weight = head.weight", "waves"]
    assert command("import model.onnx -o m.net").err.count("caution: ") == 2
    assert "seen is declared `= none`" in command("init m.net -o new.safetensors").err
    assert imported(mlp()).cautions == ()


def test_a_comparison_keeps_all_the_digits_of_its_constant():
    model = model_of("(float[n, 2] x) => (bool y) { y = Greater(x, c) }", c=np.float32(0.1))
    assert_same(model, np.array([[0.1, 0.2]], np.float32))


def test_float64_weights_stay_whole():
    weight = np.full((1, 1), 1 + 2**-40)
    model = model_of("(double[n, 1] x) => (double y) { y = MatMul(x, w) }", w=weight)
    source, weights = imported(model).save("a.net")
    assert netc.load(source).denote(weights, [1.0]).item() == weight.item()


def test_functions_are_expanded_and_constant_branches_chosen():
    text = """<ir_version: 10, opset_import: ["" : 21, "mine" : 1]>
    g (float[n, 3] x) => (float y) {
        h = mine.Leak<slope=0.5>(x)  c = Constant<value=bool {0}>()
        y = If(c)<then_branch = t () => (float a) { a = Atan(h) },
                  else_branch = e () => (float b) { b = Tanh(h) }>
    }
    <domain: "mine", opset_import: ["" : 21]>
    Leak<slope>(x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
    assert "x |> leaky_relu(slope = 0.5) |> tanh" in imported(onnx.parser.parse_model(text)).text


def test_modules_that_differ_in_size_are_one_block_in_a_loop():
    sizes = [3, 4, 5, 2]
    body = " ".join(f"a{i} = MatMul(x{i}, w{i})  x{i + 1} = Tanh(a{i})" for i in range(3))
    weights = {f"w{i}": (sizes[i], sizes[i + 1]) for i in range(3)}
    model = model_of(f"(float[n, 3] x0) => (float y) {{ {body} y = Neg(x3) }}", **weights)
    for i, node in enumerate(model.graph.node[:-1]):
        node.name = f"/stack/stack.{i // 2}/{['fc/MatMul', 'Tanh'][i % 2]}"
    model.graph.node[-1].name = "/Neg"
    found = assert_same(model, draw(2, 3))
    assert "for out in [4, 5, 2] { it |> unit(out = out) } as stack" in found.text
    assert list(found.weights) == [f"stack.{i}.fc.weight" for i in range(3)]


def test_a_long_graph_meets_no_limit_on_nesting():
    body = " ".join(f"x{i + 1} = {['Sub', 'Max'][i % 2]}(x0, x{i})" for i in range(600))
    assert_same(model_of(f"(float[n, 3] x0) => (float x600) {{ {body} }}"), draw(2, 3))


def test_batch_norm_keeps_its_statistics_and_trains():
    graph = """(float[n, 2, 4, 4] x) => (float y) {
        c = Conv(x, w)  b = BatchNormalization(c, g, h, m, v)  p = GlobalMaxPool(b)  y = Flatten(p)
    }"""
    variance = np.array([1, 2, 3], np.float32)
    model = model_of(graph, w=(3, 2, 3, 3), g=(3,), h=(3,), m=(3,), v=variance)
    found = assert_same(model, draw(2, 2, 4, 4))
    assert found.weights["batch_norm.variance"].tolist() == [1, 2, 3]
    assert found.net.verify(3, mode="train", weights=found.weights).verdict == "faithful"
