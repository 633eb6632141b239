"""The bundled nets: their sizes against timm's and transformers', and their verdicts."""

import json
from pathlib import Path

import pytest
from support import TARGETS

import netc
from netc.dsl import bundled_nets

PARAMETERS = json.loads((Path(__file__).parent / "oracles/zoo.json").read_text())["parameters"]

SIBLINGS = {
    "resnet18": ("resnet18", {}),
    "resnet34": ("resnet18", {"depths": [3, 4, 6, 3]}),
    "resnet50": ("resnet18", {"depths": [3, 4, 6, 3], "bottlenecks": True}),
    "resnet101": ("resnet18", {"depths": [3, 4, 23, 3], "bottlenecks": True}),
    "efficientnet_b0": ("efficientnet_b0", {}),
    "efficientnet_b1": ("efficientnet_b0", {"depth": 1.1, "size": 240}),
    "efficientnet_b2": ("efficientnet_b0", {"width": 1.1, "depth": 1.2, "size": 260}),
    "efficientnet_b3": ("efficientnet_b0", {"width": 1.2, "depth": 1.4, "size": 300}),
    "efficientnet_b4": ("efficientnet_b0", {"width": 1.4, "depth": 1.8, "size": 380}),
    "efficientnet_b5": ("efficientnet_b0", {"width": 1.6, "depth": 2.2, "size": 456}),
    "convnext_tiny": ("convnext_tiny", {}),
    "convnext_small": ("convnext_tiny", {"depths": [3, 3, 27, 3]}),
    "convnext_base": ("convnext_tiny", {"depths": [3, 3, 27, 3], "widths": [128, 256, 512, 1024]}),
    "convnext_large": ("convnext_tiny", {"depths": [3, 3, 27, 3], "widths": [192, 384, 768, 1536]}),
    "vit_tiny_patch16_224": ("vit_tiny", {}),
    "vit_small_patch16_224": ("vit_tiny", {"width": 384, "heads": 6}),
    "vit_base_patch16_224": ("vit_tiny", {"width": 768, "heads": 12}),
    "vit_large_patch16_224": ("vit_tiny", {"width": 1024, "heads": 16, "depth": 24}),
    "distilgpt2": ("gpt2", {"depth": 6}),
    "gpt2": ("gpt2", {}),
    "gpt2-medium": ("gpt2", {"width": 1024, "heads": 16, "depth": 24}),
    "gpt2-large": ("gpt2", {"width": 1280, "heads": 20, "depth": 36}),
    "gpt2-xl": ("gpt2", {"width": 1600, "heads": 25, "depth": 48}),
}


@pytest.mark.parametrize("sibling", PARAMETERS)
def test_a_sibling_has_the_published_number_of_parameters(sibling):
    name, consts = SIBLINGS[sibling]
    params = netc.load(name, **consts).program().params
    assert sum(x.type.size for x in params) == PARAMETERS[sibling]


# Each keeps one of every kind of block. cifar8 and mobilenetv2 have tests of their own.
SMALL = {
    "resnet18": {"size": 20, "classes": 5, "depths": [1, 1], "widths": [4, 6]},
    "efficientnet_b0": {
        "size": 12,
        "classes": 5,
        "width": 0.05,
        "drop": 0.2,
        "ladder": [(1, 16, 1, 1, 3), (2, 16, 1, 2, 3)],
    },
    "convnext_tiny": {"size": 16, "classes": 5, "depths": [0, 1], "widths": [6, 8], "drop": 0.1},
    "vit_tiny": {"size": 8, "patch": 4, "classes": 5, "width": 12, "depth": 1},
    "gpt2": {"vocabulary": 11, "context": 7, "length": 5, "width": 8, "heads": 2, "depth": 1},
    "unet": {"size": 8, "widths": [4]},
}


def assert_verified(report):
    assert (report.verdict, report.wrong, report.doubts) == ("faithful", [], ())


@pytest.mark.parametrize("mode", ["infer", "train"])
@pytest.mark.parametrize("name", SMALL)
def test_a_small_copy_is_faithful(name, mode):
    assert_verified(netc.load(name, **SMALL[name]).verify(3, mode=mode))


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", bundled_nets())
@pytest.mark.parametrize("mode", ["train", "infer"])
def test_the_net_itself_is_faithful(name, mode, target):
    consts = {"depth": 2} if (name, mode) == ("gpt2", "train") else {}  # even so, it takes 9 GB
    assert_verified(netc.load(name, **consts).verify(2, mode=mode, target=target))


@pytest.mark.parametrize(
    ("name", "consts", "message"),
    [
        ("gpt2", {"length": 1025}, "1025 tokens are more than the context of 1024"),
        ("unet", {"size": 100}, "a multiple of 8"),
        ("vit_tiny", {"heads": 5}, "192 features don't split into 5 heads"),
    ],
)
def test_consts_that_make_no_net_are_explained(name, consts, message):
    with pytest.raises(netc.NetcError, match=message):
        netc.load(name, **consts)
