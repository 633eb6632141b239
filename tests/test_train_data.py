"""Data in the forms that people keep it, and the batches that are made of it."""

import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support import FIXTURES
from trainer import NET, examples

import netc
from netc.graph.errors import NetcError
from netc.train import sources
from netc.train.batches import Batches
from netc.train.data import open_data
from netc.train.settings import Settings

SMALL = netc.loads(NET)
IMAGES, LABELS = examples(30)
NAMES = np.array(["ant", "bee", "cow"])


def opened(data, held_out=None, net=SMALL, seed=0, **known):
    return open_data(net.graph("grad").taking("input", "target"), data, held_out, seed, **known)


def contents(part):
    return [np.asarray(x[part.rows]) for x in part.columns.values()]


def assert_holds(part, images, labels):
    for found, wanted in zip(contents(part), (images, labels), strict=True):
        np.testing.assert_array_equal(found, wanted)


def write_photos(folder, images=IMAGES, labels=LABELS):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / NAMES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / NAMES[label] / f"{number:02}.PNG")


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": IMAGES, "y": LABELS},
        {"image": IMAGES, "Labels": LABELS, "notes": np.zeros(2)},
        {"arr_0": IMAGES.transpose(0, 2, 3, 1), "arr_1": LABELS[:, None]},
        {"x": np.asfortranarray(IMAGES).astype(">i4"), "y": LABELS.astype(float)},
        {"train_images": IMAGES, "train_labels": NAMES[LABELS]},
        {"x": IMAGES, "y": NAMES[LABELS].astype("S")},
    ],
    ids=["plain", "other names", "channels last", "other types", "named classes", "bytes"],
)
@pytest.mark.parametrize("form", ["dict", "npz", "npy"])
def test_arrays_in_any_form_are_the_same_examples(tmp_path, arrays, form):
    np.savez(tmp_path / "d.npz", **arrays)
    for name, x in arrays.items():
        np.save(tmp_path / name, x)
    data = opened({"dict": arrays, "npz": tmp_path / "d.npz", "npy": tmp_path}[form], 0)
    assert_holds(data.train, IMAGES, LABELS)
    assert isinstance(data.train.columns["image"], np.memmap) == (form == "npy")


def test_grey_images_fill_every_channel():
    assert_holds(opened((IMAGES[:, 0], LABELS), 0).train, IMAGES[:, [0, 0, 0]], LABELS)


def test_data_with_its_own_split_keeps_it():
    parts = {"x_train": IMAGES[:20], "y_train": LABELS[:20]}
    data = opened(parts | {"x_test": IMAGES[20:], "y_test": LABELS[20:]})
    assert_holds(data.train, IMAGES[:20], LABELS[:20])
    assert_holds(data.held_out, IMAGES[20:], LABELS[20:])


def test_held_out_data_with_its_own_split_gives_its_held_out_part():
    other = {"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES[:4], "y_test": LABELS[:4]}
    assert_holds(opened((IMAGES, LABELS), other).held_out, IMAGES[:4], LABELS[:4])


def test_held_out_data_must_number_its_classes_alike():
    data = {"x": IMAGES, "y": LABELS, "classes": NAMES}
    with pytest.raises(NetcError, match="and the held-out data cow, bee, ant"):
        opened(data, data | {"classes": NAMES[::-1]})


def test_folders_of_splits_keep_their_classes_whatever_lies_beside_them(tmp_path):
    for split in ("train", "val", "notes"):
        (tmp_path / split).mkdir()
        for name, x in {"x": IMAGES, "y": LABELS, "classes": NAMES}.items():
            np.save(tmp_path / split / name, x)
    data = opened(tmp_path)
    assert (data.classes, len(data.held_out)) == (tuple(NAMES), 30)


def test_a_split_of_sorted_data_has_its_share_of_each_class():
    images, labels = examples(300)
    splits = [opened((images, np.sort(labels)), 0.2, seed=seed) for seed in (0, 0, 1)]
    for data in splits:
        assert np.bincount(contents(data.held_out)[1]).tolist() == [20, 20, 20]
        assert sorted([*data.train.rows, *data.held_out.rows]) == [*range(300)]
    assert splits[0].fingerprint == splits[1].fingerprint != splits[2].fingerprint


def test_normalisation_comes_from_the_training_examples_alone():
    data = opened((IMAGES, LABELS), (np.full_like(IMAGES, 255), LABELS))
    batch = data.prepared(dict(zip(data.train.columns, (IMAGES, LABELS), strict=True)), np.float32)
    assert batch["image"].mean((0, 2, 3)) == pytest.approx([0] * 3, abs=1e-5)
    assert batch["image"].std((0, 2, 3)) == pytest.approx([1] * 3, abs=1e-5)
    assert opened((IMAGES / 255, LABELS)).preprocessing is None


@pytest.mark.parametrize("room", [1 << 30, 0], ids=["in memory", "from disk"])
def test_a_folder_of_photos_for_each_class(tmp_path, monkeypatch, room):
    monkeypatch.setattr(sources, "capacity", lambda: room)
    write_photos(tmp_path / "train")
    write_photos(tmp_path / "val", IMAGES[[2]], LABELS[[2]])
    for stray in ("ant/.DS_Store", "ant/._00.PNG", "bee/Thumbs.db", "README.txt"):
        (tmp_path / "train" / stray).write_text("no photo")
    data, order = opened(tmp_path), np.argsort(LABELS, kind="stable")
    assert data.classes == tuple(NAMES)
    assert_holds(data.train, IMAGES[order], LABELS[order])
    assert_holds(data.held_out, IMAGES[[2]], [2])


@pytest.mark.parametrize("room", [1 << 30, 0], ids=["in memory", "from disk"])
def test_a_broken_photo_is_named_before_the_first_step(tmp_path, monkeypatch, room):
    monkeypatch.setattr(sources, "capacity", lambda: room)
    write_photos(tmp_path / "train")
    write_photos(tmp_path / "val")
    (tmp_path / "val/bee/01.PNG").write_bytes(b"")
    with pytest.raises(NetcError, match=r"01\.PNG"):
        opened(tmp_path)


def test_classes_keep_the_order_that_the_weights_have():
    data = opened((IMAGES, NAMES[LABELS]), 0, known_classes=NAMES[::-1].tolist())
    assert_holds(data.train, IMAGES, 2 - LABELS)


def test_cifars_binary_batches(tmp_path):
    rows = np.random.default_rng(0).integers(0, 256, (9, 3073), np.uint8)
    rows[:, 0] = range(9)
    for name, part in zip(
        ("data_batch_1", "data_batch_2", "test_batch"), np.split(rows, 3), strict=True
    ):
        part.tofile(tmp_path / f"{name}.bin")
    (tmp_path / "batches.meta.txt").write_text("\r\n".join("abcdefghij") + "\r\n\r\n")
    data = opened(tmp_path, net=netc.load("cifar8"))
    images, labels = contents(data.train)
    assert (labels.tolist(), len(data.held_out)) == ([0, 1, 2, 3, 4, 5], 3)
    assert images[4, 1, 2, 3] == rows[4, 1 + 1024 + 2 * 32 + 3]
    assert data.classes == tuple("abcdefghij")
    rows.ravel()[:-1].tofile(tmp_path / "data_batch_2.bin")
    with pytest.raises(NetcError, match=r"data_batch_2\.bin is no whole CIFAR-10 batch"):
        opened(tmp_path, net=netc.load("cifar8"))


def spoilt(array, value):
    array = array.astype(type(value))
    array[29] = value
    return array


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((IMAGES, spoilt(LABELS, 3)), "example 29 of the data has 3"),
        ((IMAGES, spoilt(LABELS, -1)), "labels run from 0 to 2"),
        ((IMAGES, spoilt(LABELS, 0.5)), "whole numbers"),
        ((IMAGES, spoilt(LABELS, np.nan)), "whole numbers"),
        ((spoilt(IMAGES, 256), LABELS), "pixels run from 0 to 255"),
        ((spoilt(IMAGES, np.inf), LABELS), "must be finite"),
        ((spoilt(IMAGES, 1e300), LABELS), "example 29"),
        ((IMAGES, LABELS[1:]), "different numbers of examples"),
        ((IMAGES[..., 1:], LABELS), "not [examples, 3, 8, 8]"),
        ((IMAGES[:0], LABELS[:0]), "no examples"),
        ((IMAGES + 0j, LABELS), "must hold numbers"),
        ((IMAGES, NAMES[LABELS % 2]), "--set classes=2"),
        ((IMAGES,), "has 1 arrays"),
        ({"x": IMAGES, "images": IMAGES, "y": LABELS}, "one array called image"),
        ({"x": IMAGES, "y": LABELS, "x_val": IMAGES, "y_val": LABELS + 1}, "of the held-out data"),
        ({}, "no arrays"),
        ([IMAGES, LABELS], "data is a path"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_data_is_refused(data, message):
    with pytest.raises(NetcError, match=re.escape(message)):
        opened(data)


@pytest.mark.parametrize("name", ["missing.npz", "text.npz", "text.npy", "objects.npz", "empty"])
def test_bad_files_are_named(tmp_path, name):
    for suffix in ("npz", "npy"):
        (tmp_path / f"text.{suffix}").write_text("1,2,3")
    np.savez(tmp_path / "objects.npz", x=np.array([None]), y=LABELS)
    (tmp_path / "empty").mkdir()
    with pytest.raises(NetcError, match=name):
        opened(tmp_path / name)


def batches(data, net=SMALL, **settings):
    dataset = opened(data, 0, net)
    return Batches(dataset, Settings(batch=8, **settings), net.program(True), net.program())


def test_an_epoch_takes_no_example_twice_and_the_next_has_another_order():
    numbered = np.broadcast_to(np.arange(30.0)[:, None, None, None], IMAGES.shape)
    made = batches((numbered, LABELS))
    first, second = (
        [int(x) for step in steps for x in made.at(step)["image"][:, 0, 0, 0]]
        for steps in (range(3), range(3, 6))
    )
    assert len(set(first)) == len(set(second)) == 24
    assert set(first) != set(second)


def test_processes_share_out_the_very_same_batch():
    whole = batches((IMAGES, LABELS), flip=True, crop=2)
    halves = [replace(whole, process=n, processes=2).at(4) for n in range(2)]
    for name, x in whole.at(4).items():
        np.testing.assert_array_equal(np.concatenate([h[name] for h in halves]) if x.ndim else x, x)
    (draw,) = (x.op.name for x in SMALL.program(True).randoms)
    assert not np.array_equal(whole.at(4)[draw], whole.at(5)[draw])


def test_a_mask_is_mirrored_and_moved_with_its_image():
    mask = np.random.default_rng(0).integers(0, 3, (8, 8, 8))
    data = {"image": np.stack([mask, mask], 1).astype(float), "mask": mask}
    net = netc.load(FIXTURES / "unet.net")
    plain, flipped, moved = (
        batches(data, net, **each).at(0) for each in ({}, {"flip": True}, {"crop": 2})
    )
    for batch in (flipped, moved):
        np.testing.assert_array_equal(batch["image"][:, 0], batch["mask"])
        assert not np.array_equal(batch["mask"], plain["mask"])
    for before, after, shifted in zip(plain["mask"], flipped["mask"], moved["mask"], strict=True):
        assert np.array_equal(after, before) or np.array_equal(after, before[:, ::-1])
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(before, 2, "edge"), (8, 8))
        assert (windows == shifted).all((2, 3)).any()
