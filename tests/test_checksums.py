"""Checksums: silent on a right kernel, and naming a wrong one."""

import json
from statistics import median

import numpy as np
import pytest
from kernel_faults import Fault, FaultyStep, first_step, identity_ratios, random_faults
from support import FIXTURES, TARGETS, run

import netc
from netc.graph import modes
from netc.graph import primitives as p
from netc.graph.checksums import culprit, is_checksum, read, uses, with_checksums
from netc.graph.graph import rewrite
from netc.graph.guard import guarded_step
from netc.graph.optimizers import Optimizer
from netc.lower.primitives import FusedSum
from netc.lower.targets import optimise
from netc.runtime.model import Model
from netc.semantics import denote

PRODUCTS = {
    "dense": ("[7]", "dense(5)"),
    "dense on rows": ("[3, 4, 7]", "dense(5)"),
    "one output": ("[7]", "dense(1)"),
    "conv": ("[3, 7, 6]", "conv2d(4, 3)"),
    "pointwise": ("[3, 7, 6]", "conv2d(4, 1)"),
    "strided pointwise": ("[3, 7, 6]", "conv2d(4, 1, stride = 2)"),
    "strided": ("[3, 8, 7]", "conv2d(4, 3, stride = 2)"),
    "patches": ("[3, 9, 8]", "conv2d(4, 4, stride = 4, pad = valid)"),
    "dilated": ("[3, 9, 8]", "conv2d(4, 3, dilation = 2)"),
    "grouped": ("[4, 6, 5]", "conv2d(6, 3, groups = 2)"),
    "depthwise": ("[4, 6, 5]", "conv2d(4, 3, stride = 2, groups = 4)"),
    "one channel": ("[1, 6, 5]", "conv2d(1, 3)"),
    "transposed": ("[3, 4, 5]", "conv_transposed(2, 3, stride = 2)"),
    "1-D": ("[3, 11]", "conv1d(4, 5)"),
    "attention": ("[5, 8]", "attention(2)"),
}

LARGER = {
    "dense on rows": ("[6, 8, 20]", "dense(12)"),
    "dense on a prime number of rows": ("[37, 20]", "dense(12)"),
    "conv": ("[3, 18, 20]", "conv2d(8, 3)"),
    "prime width": ("[4, 6, 19]", "conv2d(5, 3)"),
    "widening": ("[4, 34, 32]", "conv2d(12, 1)"),
    "narrowing": ("[12, 34, 32]", "conv2d(4, 1)"),
    "strided narrowing": ("[12, 18, 16]", "conv2d(4, 1, stride = 2)"),
    "grouped": ("[8, 12, 10]", "conv2d(6, 3, groups = 2)"),
    "depthwise": ("[6, 16, 16]", "conv2d(6, 3, stride = 2, groups = 6)"),
    "depthwise 7×7": ("[6, 10, 11]", "conv2d(6, 7, groups = 6)"),
    "two for each channel": ("[4, 12, 10]", "conv2d(8, 3, groups = 4)"),
    "transposed": ("[6, 8, 10]", "conv_transposed(4, 3, stride = 2)"),
    "1-D": ("[6, 96]", "conv1d(4, 5)"),
    "attention": ("[16, 24]", "attention(2)"),
}
"""Large enough for the `cpu` target to give their checksums loops."""

CONVNET = """
net small(image: [3, 16, 16]) -> [4] {
    image
    |> conv2d(8, 3) as stem |> relu
    |> conv2d(16, 1, bias = false) as expand |> batch_norm |> relu6
    |> conv2d(16, 3, stride = 2, groups = 16, bias = false) as depthwise |> batch_norm |> relu6
    |> mean(axes = [1, 2]) |> dense(4) as classifier
}
"""


def layer_net(name, layers=PRODUCTS):
    shape, layer = layers[name]
    return netc.loads(f"""
        net n(x: {shape}) {{
            param scale: {shape} = normal(1);
            x * scale |> {layer} as layer
        }}
        loss(y) against (t: []) {{ sum(square(y - t)) }}
    """)


def denoted(graph, arguments):
    return read(graph, denote(graph, arguments), "f64")


@pytest.mark.parametrize("name", PRODUCTS)
def test_eulers_three_scalars_agree(name):
    graph = layer_net(name).graph("grad", checksums=True)
    arguments = first_step(graph, 3)
    values = denote(graph, arguments)
    rows = read(graph, values, "f64")
    assert culprit(rows) is None
    assert {x.kernel for x in rows} == {"y", "dW", "dx", "y=dW", "dW=dx"}
    for row in rows:
        assert row.scalars == pytest.approx([row.scalars[0]] * 3, rel=1e-10)
    if name != "attention":
        names = [x.name for x in graph.results]
        gradient = values[names.index("layer.weight")]
        assert rows[0].scalars[0] == pytest.approx(np.vdot(gradient, arguments["layer.weight"]))


@pytest.mark.parametrize("name", PRODUCTS)
def test_each_kernel_of_each_product_is_named_when_it_errs(name):
    plain, backward = modes.derived(layer_net(name).program(True), "grad", Optimizer())
    found = uses(plain, backward)
    graph, arguments = with_checksums(plain, found), first_step(plain, 3)
    assert len(found) == (6 if name == "attention" else 1)
    for use in found:
        for kernel in ("y", "dW", "dx"):
            victim = use.product(kernel)
            off = 1 + 1e-7 * np.random.default_rng(0).standard_normal(victim.type.size)
            factor = p.Constant(tuple(off.tolist()), victim.shape)()
            faulty = rewrite(graph, lambda x, old, v=victim, f=factor: x * f if old is v else None)
            blamed = culprit(denoted(faulty, arguments))
            assert (blamed.layer, blamed.kernel) == (use.layer, kernel)


def test_a_kernel_that_does_not_run_has_no_checksum():
    def probes(net, mode):
        graph = net.graph(mode, checksums=True)
        rows = denoted(graph, first_step(graph, 2))
        return [f"{x.layer}.{x.kernel}" for x in rows if "=" not in x.kernel]

    net = netc.loads(CONVNET)
    forward = ["stem.y", "expand.y", "depthwise.y", "classifier.y"]
    assert probes(net, "infer") == forward
    assert probes(net, "grad")[-3:] == ["expand.dW", "expand.dx", "stem.dW"]
    frozen = net.freeze("stem", "expand", "depthwise", "batch_norm", "batch_norm_1")
    assert probes(frozen, "grad") == [*forward, "classifier.dW"]


def test_each_use_of_a_shared_weight_is_checked_before_the_sum():
    graph = netc.load(FIXTURES / "tower.net").graph("grad", checksums=True)
    arguments = first_step(graph, 4)
    values = denote(graph, arguments)
    rows = [x for x in read(graph, values, "f64") if "project" in x.layer and x.kernel == "dW"]
    first, second = (x.scalars[1] for x in rows)
    gradient = values[[x.name for x in graph.results].index("tower.project.weight")]
    assert first != pytest.approx(second)
    assert first + second == pytest.approx(np.vdot(gradient, arguments["tower.project.weight"]))


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["f32", pytest.param("bf16", marks=pytest.mark.exhaustive)])
def test_the_gpu_target_raises_no_alarm(dtype):
    graph = netc.loads(CONVNET).graph("grad", checksums=True)
    rows = read(graph, run(graph, first_step(graph, 4), "gpu", dtype), dtype)
    assert culprit(rows) is None


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", PRODUCTS)
def test_no_compiled_product_raises_an_alarm(name, target):
    graph = layer_net(name).graph("grad", checksums=True)
    assert culprit(read(graph, run(graph, first_step(graph, 5), target), "f32")) is None


@pytest.mark.parametrize(
    "name",
    [x if x == "depthwise" else pytest.param(x, marks=pytest.mark.exhaustive) for x in LARGER],
)
def test_the_cpu_targets_loops_give_the_checksums_as_written(name):
    graph = layer_net(name, LARGER).graph("grad", checksums=True)
    arguments = first_step(graph, 3)
    expected = denoted(graph, arguments)
    rows = read(graph, run(graph, arguments, "cpu", "f64"), "f64")
    assert culprit(rows) is None
    for row, wanted in zip(rows, expected, strict=True):
        assert row.threshold == pytest.approx(wanted.threshold, rel=1e-9, abs=0)
        assert row.scalars == pytest.approx(wanted.scalars, rel=1e-9)
    assert culprit(read(graph, run(graph, arguments, "cpu"), "f32")) is None


def test_a_convs_checksums_take_two_loops_and_all_share_one_sum_over_the_batch():
    graph = optimise(netc.load("cifar8").graph("grad", checksums=True), "cpu")
    own = [x for x in graph.nodes if is_checksum(x)]
    whole = [
        x
        for x in own
        if x.origin.path == "checksum.stages.0.conv2" and isinstance(x.op, FusedSum | p.Reduce)
        if x.operands[0].type.per_example and x.operands[0].type.size == 16 * 32 * 32
    ]
    assert sorted(len(x.operands) for x in whole) == [4, 5]
    assert sum(isinstance(x.op, p.BatchSum) for x in own) == 1


@pytest.fixture(scope="module")
def faulty():
    net = netc.loads(CONVNET)
    faults = [*random_faults(net, 15), Fault("expand", "dW", "orthogonal to W", 99)]
    step = FaultyStep(net, faults)
    arguments = first_step(step.step.graph, 4)
    assert step.step.outcome(step.bind(arguments)).applied
    return step, faults, arguments


def test_a_fault_in_a_lowered_kernel_is_named_and_nothing_is_applied(faulty):
    step, faults, arguments = faulty
    mattered = 0
    for fault in faults:
        change, kept, report = step(fault)
        if change > 1e-3:
            mattered += 1
            blamed = culprit(step.step.outcome(report).checksums)
            assert (blamed.layer, blamed.kernel) == (fault.layer, fault.kernel), fault
            for result, value in zip(step.step.graph.results, kept, strict=False):
                np.testing.assert_array_equal(value, arguments[result.name])
    assert mattered >= 12


def test_a_fault_in_a_depthwise_convs_padded_copy_is_blamed_on_that_kernel(monkeypatch):
    net = netc.loads("""
        net n(x: [6, 16, 16]) { x |> conv2d(8, 1) |> relu |> conv2d(8, 3, groups = 8) as d }
        loss(y) against (t: []) { sum(square(y - t)) }
    """)
    graph = net.graph("grad", checksums=True)
    tuned, arguments = optimise(graph, "cpu"), first_step(graph, 3)
    monkeypatch.setattr("netc.runtime.model.optimise", lambda graph, _: graph)

    def blamed(pad):
        def upside_down(x, old):
            return x.op(p.Reverse((0,))(*x.operands)) if old is pad else None

        results = Model(rewrite(tuned, upside_down), {}, target="cpu")(*arguments.values())
        found = culprit(read(graph, results, "f32"))
        return found and (found.layer, found.kernel)

    pads = [x for x in tuned.nodes if isinstance(x.op, p.Pad) and not is_checksum(x)]
    assert [blamed(x) for x in pads if x.type.per_example] == [("d", "y"), ("d", "dx")]


def test_only_the_probe_sees_an_error_orthogonal_to_the_weights(faulty):
    step, faults, _ = faulty
    rows = step.step.outcome(step(faults[-1])[-1]).checksums
    assert [(x.layer, x.kernel) for x in rows if not x.ok] == [("expand", "dW")]


def test_reversed_rows_stand_a_million_times_above_the_clean_residual():
    assert median(identity_ratios(seeds=30)["rows reversed"]) > 1e6


@pytest.fixture(scope="module")
def guarded():
    net = netc.loads(CONVNET)
    step = guarded_step(net.program(True), Optimizer("momentum", 0.1), "f32")
    model, arguments = Model(step.graph, {}), first_step(step.graph, 4)

    def call(**changes):
        *kept, report = model(*(arguments | changes).values())
        return dict(zip((x.name for x in step.graph.results), kept, strict=False)), report

    return step, arguments, call


def test_a_good_step_is_the_plain_step(guarded):
    step, arguments, call = guarded
    kept, report = call()
    plain = netc.loads(CONVNET).graph("train", Optimizer("momentum", 0.1))
    *expected, loss = denote(plain, arguments)
    assert step.outcome(report).loss == pytest.approx(loss, rel=1e-5)
    assert list(kept) == [x.name for x in plain.results[:-1]]
    for value, wanted in zip(kept.values(), expected, strict=True):
        np.testing.assert_allclose(value, wanted, atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [np.zeros_like, np.ones_like, lambda x: 1e-25 * x, lambda x: 1e6 * x, lambda x: x + 1e3],
    ids=["black", "flat", "tiny", "huge", "offset"],
)
def test_awkward_images_raise_no_alarm(guarded, change):
    step, arguments, call = guarded
    assert culprit(step.read(call(image=change(arguments["image"]))[1])) is None


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_step_that_overflows_gives_back_the_old_values(guarded, value):
    step, arguments, call = guarded
    image = arguments["image"].copy()
    image[1, 0, 3, 3] = value
    kept, report = call(image=image)
    assert not step.outcome(report).applied
    for name, x in kept.items():
        np.testing.assert_array_equal(x, arguments[name])


def test_compile_appends_them_and_verify_reports_them(command, tmp_path):
    (tmp_path / "n.net").write_text("net n(x: [6]) { x |> dense(5) as a |> dense(3) as b }")
    text = command("compile n.net --mode grad --checksums").out
    assert text.index('"loss"') < text.index("checksum.a.y") < text.index("checksum.b.dW=dx")
    done = command("verify n.net --mode grad --checksums --target portable --json")
    assert done.status == 0
    rows = json.loads(done.out)["runs"][0]["checksums"]
    assert {(x["layer"], x["kernel"]) for x in rows} >= {("a", "dW"), ("b", "dx"), ("b", "y=dW")}


def test_a_mask_head_over_a_flat_image_raises_no_alarm():
    net = netc.loads("""
        net n(x: [4, 128, 128]) { conv2d(x, 1, 1) }
        loss(y) against (t: []) { mean(square(y - t)) }
    """)
    graph = net.graph("grad", checksums=True)
    model = Model(graph, {})
    for level in (0.3, -0.42, 2.7):
        flat = {"x": np.full((8, 4, 128, 128), level, np.float32), "t": np.ones(8, np.float32)}
        given = net.init() | flat
        results = model(*(given[x.name] for x in graph.signature))
        assert culprit(read(graph, results, "f32")) is None
