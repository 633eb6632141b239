"""The `netc` command: what it prints, writes and exits with."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import faults
import numpy as np
import pytest

import netc


@pytest.fixture
def images(command):
    assert command("init cifar8 -o w.safetensors --seed 3").status == 0
    images = np.random.default_rng(0).standard_normal((2, 3, 32, 32)).astype(np.float32)
    np.save("x.npy", images)
    return images


def test_a_shared_layer_is_counted_once():
    found = netc.loads("net n(x: [4]) { layer f = dense(4); x |> f |> f }").check()
    assert [(x.parameters, x.multiply_adds) for x in found.layers] == [(20, 32), (0, 0)]
    assert (found.parameters, found.multiply_adds) == (20, 32)


def test_check(command):
    rows = [line.split() for line in command("check cifar8").out.splitlines()]
    assert ["stages.0.conv1", "conv2d", "[16,", "32,", "32]", "448", "442,368"] in rows
    assert ["total", "52,858", "5,173,888"] in rows
    assert ["train:", "examples", "are", "independent"] in rows
    assert "train: examples are coupled by stem.bn, " in command("check mobilenetv2").out
    found = json.loads(command("check mobilenetv2 --set classes=1000 --json").out)
    assert (found["parameters"], found["multiply_adds"]) == (3_504_872, 300_774_272)
    assert len(found["modes"]["grad"]["coupled_by"]) == 52


def test_compile(command):
    text = netc.load("cifar8", hidden=7).lower(batch=5).text
    assert command("compile cifar8 --batch 5 --set hidden=7").out == text
    assert command("compile cifar8 --batch 5 --set hidden=7 -o a.mlir").status == 0
    assert Path("a.mlir").read_text() == text
    found = json.loads(command("compile cifar8 --mode train --lr 0.1 --batch 5 --json").out)
    assert (len(found["arguments"]), len(found["results"])) == (24, 23)
    assert found["arguments"][-1]["shape"] == [5, 10]


def test_run(command, images):
    net = netc.load("cifar8")
    expected = net.denote(net.init(3), images)
    done = command("run cifar8 --weights w.safetensors --input x.npy -o y.npy")
    assert done.out.startswith(("ran on CPU", "ran on GPU"))
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-4)
    np.savez("x.npz", image=images)
    done = command("run cifar8 --weights w.safetensors --input x.npz --engine reference --json")
    assert json.loads(done.out)["outputs"]["output"] == expected.tolist()


def test_verify_exits_with_its_verdict(command, images, monkeypatch):
    done = command("verify cifar8 --weights w.safetensors --input x.npy")
    assert done.status == 0
    assert all(word in done.out for word in ("device", "error", "tolerance", "\nfaithful: "))

    net = netc.load("cifar8")
    net.save_weights({name: 0 * x for name, x in net.init().items()}, "zero.safetensors")
    done = command("verify cifar8 --weights zero.safetensors --target portable --json")
    assert (done.status, json.loads(done.out)["verdict"]) == (3, "inconclusive")

    nan = faults.once(lambda node: node.type.shape == (10,), lambda node: node * np.nan)
    faults.break_lowering(monkeypatch, nan)
    done = command("verify cifar8 --target portable --json")
    assert (done.status, json.loads(done.out)["runs"][0]["rows"][0]["error"]) == (1, "inf")


def test_verify_gives_each_param_a_row(command):
    done = command("verify cifar8 --mode train --optimizer momentum --target portable")
    steps = [row.split() for row in done.out.splitlines() if row.startswith("step ")]
    assert [(row[1], row[-2:]) for row in steps] == [
        (x.name, ["ok", "ok"]) for x in netc.load("cifar8").weights
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check cifar9", "cifar8"),
        ("check cifar8 --set hiden=3", "hidden"),
        ("check cifar8 --set hidden", "NAME=VALUE"),
        ("compile cifar8 --batch 0", "batch must be a whole number of at least 1"),
        ("compile cifar8 --lr 0.1", "--mode train"),
        ("compile cifar8 -o nowhere/a.mlir", "can't write nowhere/a.mlir"),
        ("compile cifar8 --target tpu", "tpu"),
        pytest.param(f"init cifar8 -o {'w' * 300}", "name too long", id="init-long-name"),
        pytest.param(f"fmt {'n' * 300}.net", "name too long", id="fmt-long-name"),
        ("run cifar8 --weights . --input x.npy", ". is a folder"),
        ("run cifar8 --weights w.safetensors --input x.npy --engine reference -o y.csv", ".npy or"),
        ("init cifar8 -o w.safetensors", "--force"),
        ("run cifar8 --weights none --input x.npy", "can't read none"),
        ("run cifar8 --weights cut --input x.npy", "cut is not a whole safetensors file"),
        ("run cifar8 --weights empty --input x.npy", "empty is not a whole safetensors file"),
        ("run cifar8 --weights w.safetensors --input cut.npy", "cut.npy is not a whole .npy"),
        ("run cifar8 --weights w.safetensors --input empty", "empty is not a whole .npy"),
        ("run cifar8 --weights w.safetensors --input x.npy -o x.npy", "would destroy"),
        ("run cifar8 --weights w.safetensors --input x.npy --set hidden=3", "hidden = 64"),
        ("run mobilenetv2 --weights w.safetensors --input x.npy", "260 missing"),
    ],
)
def test_bad_input_exits_2_with_its_cause(command, images, line, message):
    Path("cut").write_bytes(Path("w.safetensors").read_bytes()[:-9])
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-9])
    Path("empty").touch()
    done = command(line)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_a_name_is_printed_as_text(command):
    done = command("run cifar8 --weights [bold]\x1b[2J --input x.npy")
    assert "[bold]\\x1b[2J" in done.err


def test_a_mistake_in_a_source_is_no_traceback(tmp_path):
    (tmp_path / "a.net").write_text("net a(x: [3]) -> [4] { x }")
    line = [sys.executable, "-m", "netc", "check", "a.net"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "a.net:1:" in done.stderr
    assert "Traceback" not in done.stderr


def test_compile_prints_any_stage(command):
    assert command("compile cifar8 --emit ast").out.startswith("Const  # 3:1\n  Name 'hidden'")
    written = command("compile mobilenetv2 --emit graph").out
    assert "each [32, 112, 112] = Conv<" in written
    assert "ChannelsLast" not in written
    assert "ChannelsLast" in command("compile cifar8 --target gpu --emit channels_last").out
    assert "stages.0.conv1 backward" in command("compile cifar8 --mode train --emit tuned").out
    refused = command("compile cifar8 --emit fold_affine")
    assert (refused.status, "only ast, graph, simplify, " in refused.err) == (2, True)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
@pytest.mark.parametrize(
    "line", ["check cifar8 --json", "draw cifar8", "compile cifar8 --emit ast"]
)
def test_a_full_standard_output_gets_one_line(line):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "netc", *line.split()],
            stdout=full,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
            check=False,
        )
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert b"can't write to standard output" in done.stderr


def test_a_name_that_the_terminal_lacks_is_escaped(command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", screen := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert command("draw cifar8 -o é中.svg").status == 0
    assert screen.buffer.getvalue() == b"wrote \xe9\\u4e2d.svg\n"


@pytest.mark.parametrize("file", ["n.net", "parts.net"])
@pytest.mark.parametrize(
    "verb", ["compile", "draw", "init --force", "run --weights w --input x.npy"]
)
def test_no_output_replaces_the_source_or_its_imports(command, verb, file):
    texts = {
        "n.net": 'import "parts.net"; net n(x: [2]) { x |> head }',
        "parts.net": "block head(x) { dense(x, 2) }",
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    np.save("x.npy", np.ones(2))
    assert command("init n.net -o w").status == 0
    refused = command(f"{verb} n.net -o {file}")
    assert (refused.status, "would destroy" in refused.err) == (2, True)
    assert Path(file).read_text() == texts[file]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--format bytecode", "name a file with -o"),
        ("--stablehlo-version 1.2.0", "add --format bytecode"),
        ("--batch some", "a number or `any`"),
        ("--emit graph --weights w.safetensors", "not for --emit graph"),
        ("--weights w.safetensors -o w.safetensors", "would destroy"),
    ],
)
def test_compile_refuses_options_that_conflict(command, images, options, message):
    refused = command(f"compile cifar8 {options}")
    assert (refused.status, message in refused.err) == (2, True)


def test_a_source_whose_name_is_not_utf8_compiles(tmp_path):
    source = tmp_path / os.fsdecode(b"caf\xe9.net")
    source.write_text("net n(x: [2]) { tanh(x) }")
    assert "caf?.net" in netc.load(source).lower().text


def test_a_report_is_not_written_over_an_imported_source(command):
    Path("layers.net").write_text(kept := "block twice(x) { 2 * x }\n")
    Path("n.net").write_text('import "layers.net";\nnet n(x: [2]) { twice(x) }')
    assert "would destroy" in command("verify n.net --html layers.net").err
    assert Path("layers.net").read_text() == kept
