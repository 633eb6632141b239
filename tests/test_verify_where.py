"""Where a fault is: the layer, its line, the reproducer, and the reports that show them."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import faults
import foreign
import jax.numpy as jnp
import numpy as np
import pytest
from foreign import NET

import netc
from netc import NetcError
from netc.graph import primitives as p
from netc.runtime import isolated
from netc.runtime.xla import Xla
from netc.testing import assert_faithful
from netc.verify.harness import Case, verify
from netc.verify.reproducer import Reproducer


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(isolated, "Isolated", foreign.in_process)


def off(y):
    return y * 1.001


def scaling(path, op, backward=False):
    def matches(node):
        return isinstance(node.op, op) and (node.origin.path, node.origin.backward) == (
            path,
            backward,
        )

    return faults.once(matches, off)


def test_values_that_no_array_holds_do_not_hide_the_layer():
    def forward(x, w, b):
        return (x + 1j * x).real @ off(w) + b

    net = netc.loads("net one(x: [8]) -> [3] { x |> dense(3) as out }")
    module = foreign.export(forward, foreign.spec(2, 8), foreign.spec(8, 3), foreign.spec(3))
    assert [x.name for x in net.verify(module=module.mlir_module()).wrong_layers] == ["out"]


def test_a_reproducer_with_an_input_in_bfloat16_runs(tmp_path):
    narrow, x = "tensor<2xbf16>", np.array([1.5, -3], jnp.bfloat16)
    text = f"func.func @main(%x: {narrow}) -> {narrow} {{ return %x : {narrow} }}"
    about = {"engine": "xla", "device": None}
    Reproducer(text, [x], 0, x.astype(float), np.zeros(2), x, about).write(tmp_path)
    assert np.load(tmp_path / "actual.npy").tolist() == [1.5, -3]
    replayed = subprocess.run([sys.executable, tmp_path / "run.py"], capture_output=True, text=True)
    assert (replayed.returncode, replayed.stdout) == (0, "0 of 2 cells are wrong\n")


def test_the_wrong_layer_is_named_with_its_line():
    report = NET.verify(module=foreign.by_name({"second.epsilon": lambda x: 2 * x}))
    (layer,) = report.wrong_layers
    assert (layer.name, layer.code) == ("second.bn", "|> batch_norm as bn")
    assert layer.source.endswith(":4")
    assert "the first wrong layer is second.bn" in str(report)


def test_two_faults_are_both_named_and_no_layer_between_or_after():
    report = NET.verify(module=foreign.by_name({"first.conv": off, "pool": off}))
    assert [x.name for x in report.wrong_layers] == ["first.conv", "pool"]
    right = [x.name for x in report.runs[0].where.layers if x.status == "ok"]
    assert {"second.conv", "second.bn", "head"} <= set(right)


def test_a_nan_is_blamed_on_the_layer_that_made_it():
    report = NET.verify(module=foreign.by_name({"first.epsilon": lambda x: -1e3}))
    assert [x.name for x in report.wrong_layers] == ["first.bn"]


def test_a_fault_in_one_example_is_found_in_that_example():
    report = NET.verify(module=foreign.by_name({"second.conv": lambda y: y.at[2].multiply(1.001)}))
    assert [row.status for row in report.rows] == ["ok", "ok", "wrong"]
    assert [x.name for x in report.wrong_layers] == ["second.conv"]


def test_a_layer_that_was_folded_away_is_reported_as_a_span(monkeypatch):
    def fault(graph):
        return faults.once(lambda node: faults.b.filled_with(node) == 1e-5, lambda x: 2 * x)(graph)

    faults.break_lowering(monkeypatch, fault)
    report = NET.verify(target="cpu")
    assert [x.span for x in report.wrong_layers] == [("first.conv", "first.bn")]
    assert "the last match is the input, and the first miss first.bn" in str(report)


def test_a_fault_in_the_backward_pass_is_named_as_such(monkeypatch):
    faults.break_lowering(monkeypatch, scaling("second.conv", p.ConvInputAdjoint, backward=True))
    report = NET.verify(mode="train", target="portable")
    assert report.wrong == ["first.conv.weight", "first.bn.scale", "first.bn.shift"]
    assert [x.name for x in report.wrong_layers] == ["second.conv (backward)"]


class Device(Xla):
    """XLA, on a module that `edit` has been through first."""

    def __init__(self, edit, has_tf32=False):
        super().__init__("cpu")
        self.edit, self.has_tf32 = edit, has_tf32

    @property
    def facts(self):
        return replace(super().facts, has_tf32=self.has_tf32)

    def load(self, text):
        return super().load(self.edit(text))


def on(device, net=NET, **options):
    case = Case(net.program(), net.program(training=True), target="portable", **options)
    return verify(case, backend=device)


def test_a_fault_of_fusion_is_said_to_be_one():
    def fusing_wrongly(text):
        """Only where a conv, a pool and a dot are compiled together."""
        if all(x in text for x in ("convolution", "reduce_window", "dot_general")):
            return text.replace("dense<0xFF800000>", "dense<1.0>")
        return text

    report = on(Device(fusing_wrongly))
    where = report.runs[0].where
    assert (report.verdict, where.fused, where.wrong) == ("unfaithful", True, [])
    assert "only the fused program is wrong" in str(report)
    assert (where.together.span[0], where.together.span[-1]) == ("second.conv", "head")
    assert report.reproducer.text.count("stablehlo.convolution") == 1


def in_tf32(precision):
    """Round the operands of the one dot, if it has this precision."""
    types = r"\((tensor<\S+>), (tensor<\S+>)\)"
    dot = rf"(%\S+) = stablehlo\.dot_general (%[^,]+), (%[^,]+),(.*{precision}.*: {types})"
    rounded = r"""%left = stablehlo.reduce_precision \2, format = e8m10 : \5
        %right = stablehlo.reduce_precision \3, format = e8m10 : \6
        \1 = stablehlo.dot_general %left, %right,\4"""
    return lambda text: re.sub(dot, rounded, text)


def test_tf32_where_highest_was_asked_for_is_named_as_that():
    report = on(Device(in_tf32("HIGHEST"), has_tf32=True))
    assert str(report).endswith("unfaithful: the device uses TF32 where HIGHEST was asked for")
    assert "computes 1 of the 3 convs and dots" in str(report)
    assert [x.name for x in report.wrong_layers] == ["head"]


def test_tf32_passes_when_it_was_opted_into():
    report = on(Device(in_tf32("HIGH"), has_tf32=True), dtype="tf32")
    assert report.ok
    assert min(row.error / row.size for row in report.rows) > 1e-5


@pytest.mark.parametrize("has_tf32", [True, False])
def test_a_module_at_default_precision_may_use_tf32_only_where_there_is_any(monkeypatch, has_tf32):
    text = foreign.by_name().replace("HIGHEST", "DEFAULT")
    device = Device(in_tf32("DEFAULT") if has_tf32 else str, has_tf32)
    monkeypatch.setattr(isolated, "Isolated", lambda *_: foreign.nullcontext(device))
    report = NET.verify(module=text if has_tf32 else in_tf32("DEFAULT")(text))
    assert report.verdict == ("faithful" if has_tf32 else "unfaithful")
    assert ("the tolerances are those of TF32" in str(report)) == has_tf32


def test_a_pass_says_how_small_an_error_it_would_have_caught():
    report = NET.verify(module=foreign.by_name())
    least = report.sight.results["output"]
    assert f"would have caught: a relative error of {least:.0e} in any result" in str(report)
    assert set(report.sight.layers) == {"first.conv", "second.conv", "head"}
    for factor, verdict in ((1.5, "unfaithful"), (0.1, "faithful")):
        spoiled = foreign.by_name({"head": lambda y, factor=factor: y * (1 + factor * least)})
        assert NET.verify(module=spoiled, locate=False).verdict == verdict


def test_the_reproducer_is_small_and_fails_without_netc(command):
    Path("small.net").write_text(foreign.SOURCE)
    Path("m.mlir").write_text(foreign.by_name({"second.conv": off}))
    done = command("verify small.net --module m.mlir --reproducer case --json")
    report = json.loads(done.out)
    assert (done.status, report["wrong_layers"], report["reproducer"]) == (
        1,
        ["second.conv"],
        "case",
    )
    module = Path("case/module.mlir").read_text()
    assert module.count("stablehlo.convolution") == 1
    assert module.count("stablehlo.") <= 6
    assert "import netc" not in Path("case/run.py").read_text()

    def replayed():
        return subprocess.run([sys.executable, "case/run.py"], capture_output=True, text=True)

    failing = replayed()
    assert (failing.returncode, "cells are wrong" in failing.stdout) == (1, True)
    Path("case/module.mlir").write_text(re.sub(r"dense<1\.001\d*e\+00>", "dense<1.0>", module))
    assert replayed().returncode == 0
    assert "new or an empty folder" in command("verify small.net --reproducer case").err


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_plots_each_layer_needs_no_other_file_and_keeps_names_as_text(command):
    Path("small.net").write_text(foreign.SOURCE.replace("as conv", "as conv  # <b>&"))
    Path("<i>.mlir").write_text(foreign.by_name({"second.conv": off}))
    assert command("verify small.net --module <i>.mlir --html r.html --reproducer case").status == 1
    page = Page(Path("r.html").read_text("utf-8"))
    assert not {tag for tag, _ in page.tags} & {"i", "b", "script", "link", "img"}
    assert "<i>.mlir" in page.text
    assert "# <b>&" in page.text
    dots = [x["class"] for tag, x in page.tags if tag == "circle"]
    layers = ["ok"] * 3 + ["wrong"] + ["ok"] * 4
    assert dots == layers + ["wrong"] * 3  # and then the examples


@pytest.mark.parametrize("source", ["x * 0", "log(-1 - x * x)", "x > 0"])
def test_the_page_copes_with_values_that_have_no_scale(source):
    report = netc.loads(f"net n(x: [4]) {{ {source} }}").verify(locate=True, target="portable")
    cells = [
        x[key] for tag, x in Page(report.to_html()).tags if tag == "circle" for key in ("cx", "cy")
    ]
    assert cells
    assert np.isfinite(np.array(cells, float)).all()


def test_assert_faithful_fails_with_the_report(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert assert_faithful(NET, module=foreign.by_name()).ok
    with pytest.raises(AssertionError, match=r"(?s)small is unfaithful.*first wrong layer is pool"):
        assert_faithful(NET, module=foreign.by_name({"pool": off}))
    assert len(list(tmp_path.glob("netc-reproducer-*/module.mlir"))) == 1
    with pytest.raises(AssertionError, match="n is inconclusive"):
        assert_faithful(netc.loads("net n(x: [4]) { log(-1 - x * x) }"))


def test_checksums_are_reported_and_a_tripped_one_is_blamed(monkeypatch):
    options = {"mode": "grad", "target": "portable", "checksums": True, "locate": False}
    report = NET.verify(**options)
    assert report.ok
    assert re.search(r"⟨dW, W⟩.*\n +first\.conv .* ok\n +second\.conv ", str(report))
    faults.break_lowering(monkeypatch, scaling("second.conv", p.ConvKernelAdjoint, backward=True))
    assert "the first to trip is dW of second.conv" in str(NET.verify(**options))


@pytest.mark.parametrize("options", [{"batch": 2.5}, {"batch": 0}, {"seed": "1"}, {"seed": -1}])
def test_a_batch_or_a_seed_must_be_whole(options):
    with pytest.raises(NetcError, match="must be a whole number"):
        NET.verify(**options)


@pytest.mark.parametrize(("mode", "batch"), [("infer", 10**9), ("train", 10**5)])
def test_a_batch_too_large_for_memory_is_refused(mode, batch):
    with pytest.raises(NetcError, match=f"batch of {batch:,}.* needs at least"):
        netc.load("mobilenetv2").verify(batch, mode=mode)


def test_photos_are_prepared_as_the_weights_say_and_as_pixels_for_a_module_that_does_it(command):
    Path("n.net").write_text("net n(image: [3, 8, 8]) { image |> conv2d(2, 3) as conv }")
    net, cat = netc.load("n.net"), Path(__file__).parent / "photos/cat.jpg"
    preprocessing = netc.Preprocessing(mean=(0.5, 0.4, 0.3), std=(0.2, 0.3, 0.4))
    net.save_weights(net.init(), "w.safetensors", preprocessing=preprocessing)
    shutil.copy(cat, "cat.jpg")
    Path("m.mlir").write_text(net.lower(2, weights="w.safetensors").text)
    line = "verify n.net --input cat.jpg --input cat.jpg --json"
    for what in ("--target portable", "--module m.mlir"):
        report = json.loads(command(f"{line} --weights w.safetensors {what}").out)
        assert (report["verdict"], report["batch"]) == ("faithful", 2)
    assert "a photo needs the --weights" in command(line).err


@pytest.mark.exhaustive
@pytest.mark.parametrize("mode", ["infer", "train"])
def test_every_kind_of_mutant_is_caught_and_found(monkeypatch, tmp_path, mode):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    import mutants

    (source := tmp_path / "small.net").write_text(foreign.SOURCE)
    monkeypatch.setitem(mutants.WORK, "small", mutants.Work(source, {}, mode, 3, 1))
    counted = [x for x in mutants.Bench("small").round(0) if x["moves"] > mutants.MATTERS]
    assert len(counted) >= 12
    assert [x for x in counted if x["layer"] not in x["span"]] == []
