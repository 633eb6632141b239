"""Declaring a checkpoint, fitting it to a net, and `netc run` with it. Nothing here downloads."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import netc
from netc import NetcError
from netc.convert.checkpoint import find_checkpoint, known_checkpoints
from netc.dsl import parse_const
from netc.runtime.photos import Preprocessing
from netc.runtime.weights import read_weights, write_weights

SOURCE = """
const classes = 3;
const size = 4;
const pad = same;
net tiny(image: [3, size, size]) -> [classes] {
    image
    |> for _ in 0..2 { it |> conv2d(3, 3, 2, pad = pad) as conv |> batch_norm as bn } as blocks
    |> global_avg_pool
    |> dense(classes) as head
}
"""
DECLARATION = """
format = 1
net = "tiny"
weights = "theirs.safetensors"
classes = ["ant", "[bold]bee\\u001b[2J", "çat"]
ignore = ["*.count"]

[consts]
classes = 3
pad = "symmetric"

[preprocessing]
mean = [0.5, 0.5, 0.5]
std = [0.25, 0.25, 0.25]

[names]
"blocks.{i}.conv" = { from = "conv{i + 1}", transpose = [3, 2, 0, 1] }
"blocks.{i}.bn" = "norm{i + 1}"
"head" = { from = "fc", transpose = true }

[leaves]
scale = "gamma"
"""
NET = netc.loads(SOURCE, pad="symmetric")
RNG = np.random.default_rng(0)
OURS = {x.name: RNG.uniform(0.1, 1, x.type.shape).astype(np.float32) for x in NET.weights}
OURS["head.weight"] -= 0.55
PIXELS = RNG.integers(0, 256, (4, 4, 3), np.uint8)


def theirs():
    """The same weights as another framework would keep them. Every axis has size 3."""
    tensors = {"fc.weight": OURS["head.weight"].T, "fc.bias": OURS["head.bias"]}
    for i in range(2):
        tensors[f"conv{i + 1}.weight"] = OURS[f"blocks.{i}.conv.weight"].transpose(2, 3, 1, 0)
        tensors[f"conv{i + 1}.bias"] = OURS[f"blocks.{i}.conv.bias"]
        tensors[f"norm{i + 1}.gamma"] = OURS[f"blocks.{i}.bn.scale"]
        tensors[f"norm{i + 1}.count"] = np.array(7)
        for leaf in ("shift", "mean", "variance"):
            tensors[f"norm{i + 1}.{leaf}"] = OURS[f"blocks.{i}.bn.{leaf}"]
    return {name: np.array(x, order="C") for name, x in tensors.items()}


@pytest.fixture(autouse=True)
def files(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("tiny.net").write_text(SOURCE)
    Path("tiny.toml").write_text(DECLARATION, "utf-8")
    save_file(theirs(), "theirs.safetensors")
    Image.fromarray(PIXELS).save("photo.png")


def assert_ours(tensors, under="", but=()):
    for name in OURS.keys() - set(but):
        np.testing.assert_array_equal(tensors[under + name], OURS[name], name)


def test_a_declaration_gives_names_layouts_consts_and_preprocessing():
    net = netc.load("tiny.net", size=8).configured_for("tiny.toml")
    assert net.consts == {"classes": 3, "size": 8, "pad": "symmetric"}
    loaded = net.open_weights("tiny.toml")
    assert_ours(loaded.tensors)
    assert list(loaded.tensors) == list(OURS)
    assert loaded.preprocessing == Preprocessing((0.5,) * 3, (0.25,) * 3)
    assert (loaded.classes[2], loaded.fresh) == ("çat", ())


def test_another_padding_does_not_load_unnoticed():
    for net in netc.load("tiny.net"), netc.load("tiny.net", pad="same").configured_for("tiny.toml"):
        with pytest.raises(NetcError, match="use --set pad=symmetric"):
            net.load_weights("tiny.toml")


@pytest.mark.parametrize("value", [None, True, 1e-7, "a b", "none", "é", [[1, 2], ["x", 0.5]]])
def test_the_advice_for_other_consts_can_be_pasted(value):
    write_weights("w.safetensors", {}, "n", {"k": value})
    with pytest.raises(NetcError) as error:
        netc.loads("const k = 0; net n(x: [1]) { x }").load_weights("w.safetensors")
    option, setting = shlex.split(str(error.value).partition(": use ")[2])
    assert (option, parse_const(setting.removeprefix("k="))) == ("--set", value)


def test_like_inherits_and_paths_start_at_the_declaration():
    Path("sub").mkdir()
    save_file({f"module.{k}": x for k, x in theirs().items()}, "sub/mine.safetensors")
    Path("sub/names.txt").write_bytes("\ufeffa\r\nb b\r\nc\r\n\r\n".encode())
    Path("sub/mine.toml").write_bytes(
        '\ufeffformat = 1\r\nlike = "../tiny.toml"\r\nweights = "mine.safetensors"\r\n'
        'prefix = "module."\r\nclasses = "names.txt"\r\npreprocessing.crop = 0.5\r\n'.encode()
    )
    loaded = NET.open_weights(Path("sub/mine.toml"))
    assert_ours(loaded.tensors)
    assert loaded.classes == ("a", "b b", "c")
    assert loaded.preprocessing == Preprocessing((0.5,) * 3, (0.25,) * 3, 0.5)


def test_a_fused_tensor_splits_and_a_flattened_one_is_reordered():
    net = netc.loads("net n(x: [2, 3]) { let f = flatten(x); dense(f, 2) as a + dense(f, 2) as b }")
    weight, bias = RNG.standard_normal((3, 2, 4), np.float32), np.arange(4, dtype=np.float32)
    save_file({"ab.weight": weight.reshape(6, 4), "ab.bias": bias}, "w.safetensors")
    rule = 'from = "ab", view = [3, 2, -1], transpose = [1, 0, 2]'
    Path("w.toml").write_text(
        'format = 1\nweights = "w.safetensors"\n[names]\n'
        f"a = {{ {rule}, part = [0, 2] }}\nb = {{ {rule}, part = [1, 2] }}"
    )
    x = RNG.standard_normal((2, 3))
    fused = np.einsum("cw,wco->o", x, weight) + bias
    np.testing.assert_allclose(net.denote("w.toml", x), fused[:2] + fused[2:], 1e-12)


def test_missing_extra_and_misshapen_tensors_are_listed_together():
    tensors = theirs() | {"fc.weight": np.zeros((5, 3), np.float32)}
    tensors["norm2.means"] = tensors.pop("norm2.mean")
    del tensors["conv1.bias"]
    save_file(tensors, "theirs.safetensors")
    with pytest.raises(NetcError) as error:
        NET.load_weights("tiny.toml")
    assert str(error.value).splitlines() == [
        "wrong weights in tiny.toml:",
        "  2 missing:",
        "    blocks.0.conv.bias (there conv1.bias)",
        "    blocks.1.bn.mean (there norm2.mean)",
        "  1 extra:",
        "    norm2.means; did you mean norm2.mean?",
        "  1 misshapen:",
        "    head.weight (there fc.weight) has shape [3, 5], not [3, 3]",
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "", "starts with `format = 1`"),
        ("format = 1", "format = 2\nnovelty = 1", "has format 2.*upgrade"),
        ("format = 1", "format = ", "not TOML.*line 2"),
        ("format = 1", 'format = 1\nlike = "tiny.toml"', "circle"),
        ("format = 1", 'format = 1\nlike = "hf:no/such"', "one of hf:"),
        ("ignore", "ignored", "did you mean `ignore`"),
        ('["*.count"]', '"*.count"', "`ignore` must be a list of strings"),
        ('weights = "theirs.safetensors"', "", "names no tensors"),
        ("theirs.safetensors", "other.safetensors", "can't read other.safetensors"),
        ('net = "tiny"', 'net = "resnet18"', "is for the net resnet18"),
        ("classes = 3", "clases = 3", "sets clases.*no such const"),
        ("classes = 3", "classes = 2020-01-01", "`consts` must be"),
        ('"ant", ', "", "names 2 `classes`, but the net has 3"),
        ("0.25, 0.25, 0.25", "0.25, 0.25", "one number for each channel"),
        ("0.25, 0.25, 0.25", "0.25, 0.25, 0", "`std` positive"),
        ("0.25, 0.25, 0.25", '"a", 1, 1', "lists of numbers"),
        ("std =", "crop = 87.5\nstd =", "at most 1"),
        ("std =", 'interpolation = "cubic"\nstd =', "bicubic"),
        ("std =", "size = 4\nstd =", "may have `crop`"),
        ('"head" =', "head.weight =", "needs quotes"),
        ('"norm{i + 1}"', '"norm{j}"', "no segment of"),
        ("[3, 2, 0, 1]", "[1, 0]", r"can't lay out conv1.weight \[3, 3, 3, 3\]"),
        ("transpose = true", "part = [2, 2]", "piece i of n"),
        ("transpose = true", "part = [0, 2]", "can't lay out fc.weight"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(old, new, message):
    assert old in DECLARATION
    Path("tiny.toml").write_text(DECLARATION.replace(old, new), "utf-8")
    with pytest.raises(NetcError, match=message):
        NET.load_weights("tiny.toml")


def test_a_pickle_is_never_opened():
    Path("w.pt").write_bytes(b"cos\nmkdir\n(Vopened\ntR.")
    with pytest.raises(NetcError, match="loads no pickle"):
        NET.load_weights("w.pt")
    assert not Path("opened").exists()


def test_a_weights_file_keeps_preprocessing_and_classes_and_may_hold_an_optimizer():
    loaded = NET.open_weights("tiny.toml")
    NET.save_weights(loaded, "w.safetensors")
    file = read_weights("w.safetensors")
    assert (file.preprocessing, file.classes) == (loaded.preprocessing, loaded.classes)
    save_file({**file.tensors, "optimizer.step": np.zeros(1)}, "w.safetensors", file.metadata)
    assert_ours(NET.load_weights("w.safetensors"))
    assert NET.open_weights("w.safetensors").classes == loaded.classes


# Fine-tuning


@pytest.mark.parametrize("weights", ["tiny.toml", "w.safetensors"])
def test_a_new_head_replaces_the_last_layer_and_excuses_only_its_size(weights):
    NET.save_weights(NET.open_weights("tiny.toml"), "w.safetensors")
    net = netc.load("tiny.net", classes=7, pad="symmetric")
    with pytest.raises(NetcError, match="made for classes = 3"):
        net.open_weights(weights)
    loaded = net.open_weights(weights, new_head=True, seed=5)
    assert (loaded.fresh, loaded.classes) == (("head.weight", "head.bias"), None)
    assert_ours(loaded.tensors, but=loaded.fresh)
    assert (loaded.tensors["head.weight"] == net.init(5)["head.weight"]).all()
    with pytest.raises(NetcError, match=r'made for pad = "symmetric", but'):
        netc.load("tiny.net", classes=7).open_weights(weights, new_head=True)


def test_a_checkpoint_finds_its_net_inside_another():
    net = netc.loads(
        'import "tiny.net" as base;'
        "net outer(x: [3, 4, 4]) { x |> base.tiny as trunk |> dense(3) as top }"
    ).configured_for("tiny.toml")
    assert net.consts["base.pad"] == "symmetric"
    with pytest.raises(NetcError, match=r"2 outside trunk.*\n +top.weight\n +top.bias"):
        net.open_weights("tiny.toml")
    loaded = net.open_weights("tiny.toml", new_head=True)
    assert_ours(loaded.tensors, "trunk.")
    assert (loaded.fresh, loaded.classes) == (("top.weight", "top.bias"), None)


# The Hub


@pytest.mark.parametrize("name", known_checkpoints())
def test_a_known_checkpoint_is_pinned_and_its_consts_make_a_net(name):
    checkpoint = find_checkpoint(name)
    repo, revision = checkpoint.weights.split("@")
    assert (repo, len(revision)) == (name, 40)
    assert (
        checkpoint.consts.items() <= netc.load(checkpoint.net).configured_for(name).consts.items()
    )


@pytest.mark.parametrize("end", ["@main", "/ema.safetensors", "@v2/a/ema.safetensors"])
def test_a_known_checkpoint_at_another_revision_or_file_keeps_its_declaration(end):
    name = f"hf:timm/resnet18.a1_in1k{end}"
    Path("like.toml").write_text(f'format = 1\nlike = "{name}"')
    for found in map(find_checkpoint, (name, "like.toml")):
        assert (found.weights, found.net) == (name, "resnet18")


def test_any_other_name_is_a_file_in_the_nets_own_names(monkeypatch):
    def download(repo, file, revision):
        if (repo, file, revision) != ("me/tiny", "a/w.safetensors", "v1"):
            raise OSError("404 Client Error\nwith advice")
        return "w.safetensors"

    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "hf_hub_download", download)
    NET.save_weights(OURS, "w.safetensors")
    assert_ours(NET.load_weights("hf:me/tiny@v1/a/w.safetensors"))
    with pytest.raises(NetcError, match=r"model.safetensors of hf:me/tiny: 404 Client Error$"):
        NET.load_weights("hf:me/tiny")


@pytest.mark.parametrize("name", ["hf:", "hf:tiny", "hf:a/b/model.bin", "hf:a/b/../w.safetensors"])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(NetcError, match="should be like hf:ORG/NAME"):
        NET.load_weights(name)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(NetcError, match="`hub` extra"):
        NET.load_weights("hf:me/tiny")


# The command

RUN = "run tiny.net --weights tiny.toml"
X = (PIXELS.transpose(2, 0, 1) / 255 - 0.5) / 0.25


def test_run_ranks_a_photo_by_name(command):
    odds = np.exp(NET.denote(OURS, X))
    order = np.argsort(-odds).tolist()
    found = json.loads(command(f"{RUN} --input photo.png --input photo.png --json").out)
    assert [x["input"] for x in found["top"]] == ["photo.png"] * 2
    classes = found["top"][1]["classes"]
    assert [x["number"] for x in classes] == order
    assert [x["probability"] for x in classes] == pytest.approx(odds[order] / odds.sum(), 1e-4)
    assert classes[order.index(0)]["name"] == "ant"
    assert "1  [bold]bee\\x1b[2J" in command(f"{RUN} --input photo.png --engine reference").out


def test_run_takes_an_array_as_prepared_and_gives_taps(command):
    np.save("x.npy", X)
    done = command(f"{RUN} --input x.npy --tap blocks.0.bn --top 1 --device cpu -o y.npz")
    assert done.out.count("%") == 1
    with np.load("y.npz") as results:
        np.testing.assert_allclose(results["output"], NET.denote(OURS, X), atol=1e-4)
        assert results["blocks.0.bn"].shape == (3, 2, 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{RUN} --input photo.png --set pad=same", "made for pad"),
        (f"{RUN} --input photo.png --input x.npy", "only one .npy"),
        (f"{RUN} --input photo.png -o theirs.safetensors", "would destroy"),
        (f"{RUN} --input photo.png -o photo.png", "would destroy"),
        (f"{RUN} --input photo.png --tap nothing", "nothing"),
        ("run unet --weights w.safetensors --input photo.png --top 3", "one vector of logits"),
        ("run cifar8 --weights hf:timm/resnet18.a1_in1k --input photo.png", "the net resnet18"),
        ("run tiny.net --set pad=symmetric --weights w.safetensors --input photo.png", "a guess"),
    ],
)
def test_run_refuses(command, line, message):
    NET.save_weights(OURS, "w.safetensors")
    done = command(line)
    assert (done.status, done.out) == (2, "")
    assert message in done.err
