"""The known checkpoints, against timm and transformers. These download, and skip if they can't."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import netc
from netc.convert.checkpoint import find_checkpoint, known_checkpoints
from netc.convert.hub import Unavailable

ORACLE = json.loads((Path(__file__).parent / "oracles/zoo.json").read_text())
CAT = Path(__file__).parent / "photos/cat.jpg"
MOBILENET = "hf:timm/mobilenetv2_100.ra_in1k"
LARGE = {"hf:timm/resnet50.a1_in1k", "hf:openai-community/gpt2"}


def pretrained(name):
    """The net, its weights, and a real input."""
    pytest.importorskip("huggingface_hub")
    tokens = ORACLE[name].get("tokens")
    consts = {"length": len(tokens)} if tokens else {}
    net = netc.load(find_checkpoint(name).net, **consts).configured_for(name)
    try:
        weights = net.open_weights(name)
    except Unavailable as error:
        pytest.skip(str(error))
    return net, weights, np.array(tokens) if tokens else net.read_photos(CAT, weights.preprocessing)


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.exhaustive] * (x in LARGE)) for x in known_checkpoints()],
)
def test_the_denotation_is_the_oracle(name):
    net, weights, x = pretrained(name)
    expected = ORACLE[name]
    logits = net.denote(weights, x)
    if "input" in expected:
        assert hashlib.sha256(x.tobytes()).hexdigest() == expected["input"]
        assert [guess.name for guess in weights.top(logits)] == expected["top"]
    sample = logits.ravel()[:: expected["stride"]]
    np.testing.assert_allclose(sample, expected["logits"], rtol=0, atol=1e-9)
    assert np.linalg.norm(logits) == pytest.approx(expected["norm"], rel=1e-12)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", known_checkpoints())
def test_the_compiled_net_is_faithful_on_a_real_input(name):
    net, weights, x = pretrained(name)
    report = net.verify(weights=weights, inputs=x)
    assert (report.verdict, report.wrong, report.doubts) == ("faithful", [], ())
