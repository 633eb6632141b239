"""The language: its grammar, what expressions mean, and how weights get their names."""

import json
import logging
from pathlib import Path

import lark
import numpy as np
import pytest

import netc
from netc import dsl
from netc.dsl import modules, parser
from netc.dsl.builtins import BUILTINS
from netc.dsl.names import check_names
from netc.graph import modes
from netc.graph.errors import NetcError
from netc.graph.weights import Fill, Normal, Range, Uniform
from netc.semantics import denote

FIXTURES = Path(__file__).parent / "nets"


def program(body, items="", training=False, frozen=()):
    return dsl.loads(f"{items}\nnet n(x: [4]) {{ {body} }}").elaborate(training, frozen)


def names(arguments):
    return [argument.op.name for argument in arguments]


def value(expression):
    return (
        dsl.loads(f"const it_is = {expression}; net n(x: []) {{ x }}").elaborate().consts["it_is"]
    )


# The grammar


def conflicts(grammar, caplog):
    """Lark raises on a reduce/reduce conflict, but only logs a shift/reduce one."""
    caplog.clear()
    with caplog.at_level(logging.DEBUG, logger="lark"):
        lark.Lark(grammar, parser="lalr", lexer="basic", start=["file", "expression"], debug=True)
    return [message for message in caplog.messages if "conflict" in message.lower()]


def test_the_grammar_has_no_conflicts(caplog):
    grammar = parser.GRAMMAR.read_text()
    assert conflicts(grammar, caplog) == []
    assert conflicts(grammar.replace('[within] ";"', "[within]"), caplog) != []


def test_the_prelude_is_sound_and_is_found_whole():
    found = []
    for path in modules.PRELUDE.glob("*.net"):
        items = parser.parse_file(path.read_text(), path.name)
        check_names(modules.PRELUDE_MODULE, items)
        found += [item.name.text for item in items]
    assert sorted(found) == sorted(modules.prelude_sources())
    assert not set(found) & set(BUILTINS)


def test_a_file_as_people_save_it_means_the_same(tmp_path):
    clean = (FIXTURES / "gpt.net").read_text()
    saved = "\ufeff# größer, 更大\n" + clean.replace("    ", "\t")
    path = tmp_path / "Übung 一" / "gpt.net"
    path.parent.mkdir()
    path.write_bytes(saved.replace("\n", "\r\n").encode())
    first, second = (
        [node.op for node in modes.inference(source.elaborate()).nodes]
        for source in (dsl.loads(clean), dsl.load(path))
    )
    assert first == second


# Values while compiling


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 + 2 * 3 - 4", 3),
        ("-2 ** 2", -4),
        ("2 ** 3 ** 2", 512),
        ("2 ** -1", 0.5),
        ("[6 / 3, 7 / 2, 6.0 / 3, 7 // 2, -7 // 2, -7 % 3]", [2, 3.5, 2.0, 3, -4, 2]),
        ("1_000 + 1e3", 2000.0),
        ("not 1 < 2 or 2 <= 2 and 1 != 2", True),
        ("false and 1 / 0 == 0", False),
        ("[1 == 1.0, 1 == true, (1, 2) == [1, 2], none == 0]", [True, False, True, False]),
        ("1..2 + 2", [1, 2, 3]),
        ("[0, ..(1..3)] + [7] * 2", [0, 1, 2, 7, 7]),
        ("(0..6)[1::2][-1]", 5),
        ("{ let [a, ..b, (c, _)] = [1, 2, 3, (4, 5)]; (a, b, c) }", [1, [2, 3], 4]),
        ("for i in 0..3, j in 0..i { 10 * i + j }", [10, 20, 21]),
        ("for i in 0..5 with (a, b) = (0, 1) { (b, a + b) }", [5, 8]),
        ("1 |> for i in 1..5 { it * i }", 24),
        ("1 |> for i in [] { it + 1 }", 1),
        ("3 |> it + 1 |> square |> if it > 9 { -it } else { it }", -16),
        ("if false { 1 } else if true { 2 } else { 3 }", 2),
        ("{ let a = 1; let f = block(b) { a + b }; let a = 10; f(a) }", 11),
        ("block(a, b = 2 * a) { [a, b] }(3)", [3, 6]),
        ("block(a: real) { a }(3)", 3.0),
        (
            "[1 is int, 1.5 is int, 1 is real, true is int, none is int?]",
            [True, False, True, False, True],
        ),
        (
            "[[1, 2] is list<int>, [1, none] is list<int>, (1, true) is (int, bool)]",
            [True, False, True],
        ),
        ("[len(0..4), sum([1, 2]), product([2, 3]), floor(2.5), ceil(2.5)]", [4, 3, 6, 2, 3]),
        ("[enumerate([7, 8]), reversed([7, 8])]", [[[0, 7], [1, 8]], [8, 7]]),
        ("for c in [11.2, 24, 33.6, 2] { round_channels(c) }", [16, 24, 32, 8]),
        ("[square(3), square(3.0), maximum(1, 2), sqrt(4), abs(-2)]", [9, 9.0, 2, 2.0, 2]),
    ],
)
def test_values(expression, expected):
    assert repr(value(expression)) == repr(expected)


# Tensors, against numpy

RNG = np.random.default_rng(0)
X, V, M = (RNG.standard_normal(shape) for shape in [(2, 3, 4), (3,), (4, 5)])
AT = np.array([2, 0])

TENSORS = {
    "2 * x - 1 / (x ** 2 + 1)": 2 * X - 1 / (X**2 + 1),
    "x + along(v, 1)": X + V[:, None],
    "-along(v, -2) * x": -V[:, None] * X,
    "x + along(x[0], -1)": X + X[0],
    "x * along([1, 2], 0)": X * np.array([1, 2])[:, None, None],
    "v[:, none] - m[:1]": V[:, None] - M[:1],
    "x - sum(v)": X - V.sum(),
    "where(x > 0 and not x > 1 or x < -1, x, 7)": np.where((X > 0) & (X <= 1) | (X < -1), X, 7),
    "real(at == 2) + real(at > -1) + real(at < 0.5)": (AT == 2) + 1.0 + (AT < 0.5),
    "v[where(at == 2, 1, at)]": V[[1, 0]],
    "x[1, ::-1, -3:]": X[1, ::-1, -3:],
    "x[..., none, 3:0:-2]": X[..., None, 3:0:-2],
    "x[:, at]": X[:, AT],
    "x[1, :, [3, -4, 3]]": X[1][:, [3, 0, 3]],
    "take(x, reshape(at, [1, 2]), -2)": np.take(X, AT[None], -2),
    "x @ m": X @ M,
    "v @ x[0]": V @ X[0],
    "x @ m[:, 0]": X @ M[:, 0],
    "x @ transpose(x, [0, -1, 1])": X @ X.swapaxes(1, 2),
    'einsum("...i,io->...o", x, m)': X @ M,
    'einsum("abc,b,cd->da", x, v, m)': np.einsum("abc,b,cd->da", X, V, M),
    'einsum("a...,ij->j...", x, m)': np.einsum("abc,ij->jbc", X, M),
    'einsum("abc,adc->cbd", x, x)': np.einsum("abc,adc->cbd", X, X),
    'einsum("abc->ca", x)': X.sum(1).T,
    "reshape(transpose(x), [-1, 2])": X.T.reshape(-1, 2),
    "concat([x, x[:, :1]], -2)": np.concatenate([X, X[:, :1]], 1),
    "stack(reversed(split(x, 2, -1)), -2)": np.stack(np.split(X, 2, -1)[::-1], -2),
    "pad(x, [(1, 0), (0, 2)], 9)": np.pad(X, [(0, 0), (1, 0), (0, 2)], constant_values=9),
    "broadcast(along(v, 0), [3, 2])": np.stack([V, V], 1),
    "max(x, [0, -1], keep = true)": X.max((0, 2), keepdims=True),
    "min(x) + mean(x, [2, 0])": X.min() + X.mean((0, 2)),
    "real(argmax(x, 1))": X.argmax(1),
    "sum([v, v, 1])": 2 * V + 1,
    "one_hot(at) * real(arange(3))[none]": np.eye(3)[AT] * np.arange(3),
    "tensor([[1, 2], [3, 4]])": np.array([[1, 2], [3, 4]]),
}


@pytest.mark.parametrize("expression", TENSORS)
def test_tensors(expression):
    net = netc.loads(f"net n(x: [2, 3, 4], v: [3], m: [4, 5], at: index<3>[2]) {{ {expression} }}")
    (result,) = net.denote({}, X[None], V[None], M[None], AT[None])
    assert result.shape == TENSORS[expression].shape
    np.testing.assert_allclose(result, TENSORS[expression], rtol=1e-12, atol=1e-14)


def test_sizes_bind_from_arguments_and_consts_constrain_them():
    items = "const d = 4; block sizes(x: [..lead, d], y: [n, ..lead]) { ones([..lead, n]) }"
    assert program("sizes(ones([2, 3, 4]), ones([5, 2, 3]))", items).outputs["output"].shape == (
        2,
        3,
        5,
    )
    with pytest.raises(NetcError, match=r"must be \[\.\.lead, 4\], not a tensor \[2, 5\]"):
        program("sizes(ones([2, 5]), ones([5, 2]))", items)


# Paths and weights

W = "block w(x) { param p: [] = 1; x * p }"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("x |> w |> w as mid |> w", ["w.p", "mid.p", "w_1.p"]),
        ("x |> w as w_1 |> w |> w", ["w_1.p", "w.p", "w_2.p"]),
        ("x |> w as _", ["p"]),
        ("(x |> w |> w) as layer", ["layer.w.p", "layer.w_1.p"]),
        ("x |> for i in [7, 7] { it |> w } as b", ["b.0.p", "b.1.p"]),
        ("x |> for i in 1..3, j in 0..i { w(it) }", ["loop.0.0.p", "loop.1.0.p", "loop.1.1.p"]),
        ("x |> for i in 0..1 { it |> w |> relu } as b", ["b.0.w.p"]),
        ("x |> for i in 0..1 { it |> w as a } as b", ["b.0.a.p"]),
        ("x |> for i in 0..1 { param q: [] = 0; it + q } as b", ["b.0.q"]),
        ("layer t = w; x |> t |> t |> it * t.p", ["t.p"]),
        ("x |> block(y, f: block) { y |> f |> f }(w) as twice", ["twice.w.p", "twice.w_1.p"]),
        ("x |> if true { it |> w as a } else { it |> w as a }", ["a.p"]),
    ],
)
def test_paths(body, expected):
    assert names(program(body, W).params) == expected


def test_a_weight_deep_in_an_instance_can_be_named():
    items = W + "block deep(x) { x |> for i in 0..2 { it |> w as a } as b }"
    result = program("layer t = deep; let y = t(x); t.b[1].a.p", items)
    assert names(result.outputs["output"].operands) == ["t.b.1.a.p"]


def test_initialisers_and_ranges():
    result = program(
        "param a: [8, 2, 2] = he; param b: [] = uniform(1, 2) within (0, 3);"
        "state c: [2] = 5 within (0, inf); x"
    )
    assert [(x.op.initialiser, x.op.range) for x in result.params + result.state] == [
        (Normal(0.5**0.5), Range()),
        (Uniform(1, 2), Range(0, 3)),
        (Fill(5), Range(low=0)),
    ]


COUNTER = "block count(x) { state n: [] = 0; next n = 2 * n + 1; x + n }"


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize(("start", "low", "high"), [(0.1, 0.1, 1), (0.7, 0.7, 1), (0.1, 0, 0.1)])
def test_a_weight_on_its_bound_loads_back_after_rounding(tmp_path, dtype, start, low, high):
    net = netc.loads(f"net n(x: []) {{ param w: [] = {start} within ({low}, {high}); x * w }}")
    net.save_weights(net.init(), tmp_path / "w.safetensors")
    assert net.open_weights(tmp_path / "w.safetensors", dtype).tensors["w"] == np.float32(start)
    beyond = np.nextafter(np.float32(start), np.float32(-1 if start == low else 2))
    with pytest.raises(netc.NetcError, match="outside its range"):
        net.open_weights({"w": beyond}, dtype)


def test_two_calls_of_an_instance_update_its_state_in_sequence():
    text = COUNTER + "net n(x: []) { layer c = count; x |> c |> c } loss(y) { y }"
    graph = modes.objective(dsl.loads(text).elaborate(training=True))
    state, loss = denote(graph, {"x": np.zeros(1), "c.n": np.array(1.0)})
    assert (state, loss) == (7, 1 + 3)


def test_state_changes_only_in_training_and_outside_frozen_paths():
    body = "x |> for i in 0..11 { it |> count } as b"
    assert program(body, COUNTER).updates == {}
    updated = names(program(body, COUNTER, training=True, frozen=["b.1"]).updates)
    assert updated == [f"b.{i}.n" for i in range(11) if i != 1]
    with pytest.raises(NetcError, match=r"no `b\.11` to freeze"):
        program(body, COUNTER, training=True, frozen=["b.11"])


def test_a_block_of_plain_data_may_still_depend_on_the_mode():
    source = dsl.loads("block k() { if training { 2 } else { 3 } } net n(x: [4]) { x[:k()] }")
    assert [source.elaborate(mode).outputs["output"].shape for mode in (False, True)] == [
        (3,),
        (2,),
    ]


def test_every_draw_is_an_argument_of_its_own():
    result = program("layer d = dropout(0.5); x |> d |> d", training=True)
    assert names(result.randoms) == ["d.random", "d.random_1"]
    assert all(draw.type.per_example for draw in result.randoms)


@pytest.mark.parametrize(
    ("condition", "least"),
    [("batch_size > 1", [2]), ("7 <= 2 * batch_size - 1", [4]), ("batch_size * 4 > 1", [])],
)
def test_a_requirement_on_the_batch_size(condition, least):
    requirements = program(f'require {condition}, "more"; x').requirements
    assert [(r.batch, r.message) for r in requirements] == [(batch, "more") for batch in least]


def test_origins_are_the_layer_and_the_users_own_call():
    result = program("x\n|> dense(3) as head")
    assert (origin := result.outputs["output"].origin).path == "head"
    assert str(origin.span) == "<text>:3:4"
    assert [(layer.path, layer.block) for layer in result.layers] == [("head", "dense")]


# Outputs and losses


def test_outputs_and_default_losses():
    assert names(program("x").targets) == ["target"]
    assert program("x[none]").loss is None
    both = program("(x, x)")
    assert (list(both.outputs), both.loss) == (["output_0", "output_1"], None)
    assert list(dsl.load(FIXTURES / "tower.net").elaborate().outputs) == ["a", "b"]


@pytest.mark.parametrize("mode", ["grad", "train"])
def test_one_logit_has_no_default_loss_since_it_would_always_be_zero(mode):
    net = netc.loads("net n(x: [4]) -> [1] { x |> dense(1) }")
    assert list(net.check().modes) == ["infer"]
    with pytest.raises(netc.NetcError, match=r"has no loss.*two or more logits"):
        net.lower(mode=mode)


def test_a_loss_sees_the_inputs():
    text = "net n(x: [2]) { 3 * x } loss(y) { mean_squared_error(y, x) }"
    graph = modes.objective(dsl.loads(text).elaborate(training=True))
    assert denote(graph, {"x": np.array([[1.0, 2.0], [0.0, 1.0]])}) == [(10 + 2) / 2]


# Consts and imports


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10", 10),
        ("-1e-3", -0.001),
        ("true", True),
        ("none", None),
        ("valid", "valid"),
        ('"a b"', "a b"),
        ("[(1, 2.0), []]", [[1, 2.0], []]),
    ],
)
def test_parse_const(text, expected):
    assert repr(dsl.parse_const(text)) == repr(expected)


@pytest.mark.parametrize("text", ["", "1 + 1", "[1", "f(1)", "-true", "1e999"])
def test_parse_const_takes_only_literals(text):
    with pytest.raises(NetcError, match="is no value for a const"):
        dsl.parse_const(text)


CONSTS = "const a = 2; const b = 2 * a; const r = 0.5; const o: int? = none; net n(x: [b]) { x }"


def test_overrides_reach_the_consts_that_depend_on_them():
    consts = dsl.loads(CONSTS, {"a": np.int64(3), "r": 1, "o": 7}).elaborate().consts
    assert json.dumps(consts) == '{"a": 3, "b": 6, "r": 1.0, "o": 7}'


@pytest.mark.parametrize(
    ("consts", "message"),
    [
        ({"aa": 1}, "has no const `aa`; it has a, b, r and o"),
        ({"a": 1.5}, "`a` must be an int, not the real 1.5"),
        ({"a": True}, "`a` must be an int, not `true`"),
        ({"o": "x"}, "`o` must be int or none"),
        ({"r": float("nan")}, "can't be this float"),
        ({"a": {}}, "can't be this dict"),
    ],
)
def test_wrong_overrides(consts, message):
    with pytest.raises(NetcError, match=message):
        dsl.loads(CONSTS, consts)


def test_imports(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "sizes.net").write_text("const wide = 5;")
    (tmp_path / "lib" / "parts.net").write_text(
        'import "sizes.net"; block up(x) { dense(x, wide) }'
    )
    (tmp_path / "main.net").write_text(
        'import "lib/parts.net" as parts; import "cifar8";'
        "block dense(x) { x }  # hides the prelude's in this file only\n"
        "net n(image: [3, 32, 32]) { image |> cifar8 as trunk |> parts.up |> dense }"
    )
    result = dsl.load(tmp_path / "main.net", {"parts.wide": 6}).elaborate()
    assert result.consts == {"parts.wide": 6, "hidden": 64}
    assert names(result.params)[::22] == ["trunk.stages.0.conv1.weight", "up.dense.weight"]
    assert result.outputs["output"].shape == (6,)


# The bundled nets


@pytest.mark.parametrize(
    ("name", "consts", "tensors", "values"),
    [
        ("cifar8", {}, 22, 52_858),
        ("mobilenetv2", {}, 158, 2_236_682),
        ("mobilenetv2", {"classes": 1000}, 158, 3_504_872),
        ("mobilenetv2", {"classes": 1000, "width": 0.5, "size": 96}, 158, 1_968_680),
        ("mobilenetv2", {"conv_bias": True, "pad": "symmetric"}, 210, 2_236_682 + 17_056),
    ],
)
def test_bundled_nets_have_their_known_sizes(name, consts, tensors, values):
    params = dsl.load(name, consts).elaborate(training=True).params
    assert (len(params), sum(param.type.size for param in params)) == (tensors, values)


def test_mobilenetv2_is_short_and_its_paths_are_its_labels():
    assert len((modules.BUNDLED / "mobilenetv2.net").read_text().splitlines()) <= 50
    result = dsl.load("mobilenetv2").elaborate()
    assert names(result.params)[9:12] == [
        f"blocks.1.0.expand.{name}" for name in ("conv.weight", "bn.scale", "bn.shift")
    ]
    assert names(result.state)[:2] == ["stem.bn.mean", "stem.bn.variance"]


def test_probabilities_get_no_second_softmax_from_a_default_loss():
    net = netc.loads("net n(x: [4]) { x |> dense(3) |> softmax }")
    with pytest.raises(netc.NetcError, match=r"has no loss.*ends in softmax"):
        net.graph("grad")
