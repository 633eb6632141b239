"""PyTorch's exports, from both of its exporters, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import pytest

import netc
from netc.dsl import format_source

EXPORTS = sorted((Path(__file__).parent / "oracles/onnx").glob("*.npz"))
LAYERS = {
    "resnet": ["pad = symmetric", "max_pool(3", "for _ in 0..2"],
    "convnext": ["groups =", "layer_norm", "gelu", "for _ in 0..2"],
    "vit": ["attend(", "split_heads(2)", "merge_heads", "layer_norm", "gelu", "for _ in 0..2"],
    "roberta": ["input_ids: index<20>[7]", "embedding(8)", "split_heads(2)", "for _ in 0..2"],
    "gpt2": ["causal_mask(7)", "gelu_tanh", "layer_norm", "for _ in 0..2"],
    "llama": ["rms_norm", "silu", "for _ in 0..2"],
}


def stored(path, folder):
    """The imported model, its inputs, and ONNX Runtime's output."""
    arrays = dict(np.load(path))
    (folder / "model.onnx").write_bytes(arrays.pop("model").tobytes())
    output = arrays.pop("output")
    return netc.import_onnx(folder / "model.onnx"), arrays, output


def assert_matches(y, expected):
    assert y.shape == expected.shape
    assert np.abs(y - expected).max() < 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_a_small_export_matches_and_reads_as_layers(path, tmp_path):
    imported, inputs, expected = stored(path, tmp_path)
    assert_matches(imported.net.denote(imported.weights, **inputs), expected)
    assert [x for x in LAYERS[path.stem.partition("_")[0]] if x not in imported.text] == []
    assert len(imported.text.splitlines()) < 90
    assert format_source(imported.text) == imported.text
    assert imported.net.source.warnings() == []


@pytest.mark.parametrize(
    "path",
    [pytest.param(x, marks=[pytest.mark.exhaustive] * (x.stem != "vit_dynamo")) for x in EXPORTS],
    ids=lambda path: path.stem,
)
def test_a_small_export_compiles_faithfully(path, tmp_path):
    imported, inputs, _ = stored(path, tmp_path)
    report = imported.net.verify(weights=imported.weights, inputs=inputs)
    assert (report.verdict, report.wrong, report.doubts) == ("faithful", [], ())


@pytest.mark.exhaustive
@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize(
    "name",
    ["mobilenetv2_100.ra_in1k", "resnet18.a1_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k"],
)
def test_a_pretrained_export_matches(name, exporter, tmp_path):
    torch, timm, onnxruntime, _ = map(
        pytest.importorskip, ["torch", "timm", "onnxruntime", "onnxscript"]
    )
    try:
        model = timm.create_model(name, pretrained=True).eval()
    except OSError as error:
        pytest.skip(f"{name} can't be downloaded: {error}")
    path, batch, dynamo = str(tmp_path / "model.onnx"), {0: "batch"}, exporter == "dynamo"
    open_ = {"dynamic_shapes": [batch]} if dynamo else {"dynamic_axes": {"x": batch}}
    example = (torch.zeros(2, 3, 224, 224),)
    torch.onnx.export(model, example, path, input_names=["x"], dynamo=dynamo, **open_)
    x = np.random.default_rng(0).standard_normal((3, 3, 224, 224), np.float32)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": x})
    imported = netc.import_onnx(path)
    y = imported.net.compile(imported.weights)(x)
    print(len(imported.text.splitlines()), "lines, off by", np.abs(y - expected).max())
    assert_matches(y, expected)
