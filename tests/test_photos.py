"""A photo as people save it gives the same input as a clean one, or a clear error."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from netc import NetcError
from netc.runtime.photos import Preprocessing, read_photo, read_pixels

CAT = Path(__file__).parent / "photos/cat.jpg"
COLOUR = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = COLOUR[..., 0]


def reread(tmp_path, image, name, shape=(3, 6, 8), **options):
    image.save(tmp_path / name, **options)
    return read_pixels(tmp_path / name, shape).transpose(1, 2, 0)


@pytest.mark.parametrize("name", ["a.png", "a.BMP", "a.tiff", "a.ppm", "a.webp", "a.gif"])
def test_formats(tmp_path, name):
    assert (reread(tmp_path, Image.fromarray(COLOUR), name, lossless=True) == COLOUR).all()


@pytest.mark.parametrize("mode", ["RGBA", "CMYK"])
def test_opaque_colour_modes(tmp_path, mode):
    assert (reread(tmp_path, Image.fromarray(COLOUR).convert(mode), "a.tif") == COLOUR).all()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("a.png", "u1"), ("a.png", "<u2"), ("a.pgm", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2")],
)
def test_grey_in_8_and_16_bits(tmp_path, name, dtype, channels):
    stored = (GREY.astype(int) * (np.iinfo(dtype).max // 255)).astype(dtype)
    found = reread(tmp_path, Image.fromarray(stored), name, (channels, 6, 8))
    assert found.shape == (6, 8, channels)
    assert (found == GREY[..., None]).all()


def test_colour_becomes_luma_for_one_channel(tmp_path):
    found = reread(tmp_path, Image.fromarray(COLOUR), "a.png", (1, 6, 8))[..., 0]
    assert abs(found - COLOUR @ [0.299, 0.587, 0.114]).max() < 0.51


def test_what_is_transparent_is_white(tmp_path):
    seen = GREY > 128
    expected = np.where(seen[..., None], COLOUR, 255)
    rgba = Image.fromarray(np.dstack([COLOUR, 255 * seen.astype(np.uint8)]))
    assert (reread(tmp_path, rgba, "a.png") == expected).all()

    palette = Image.fromarray(np.where(seen, np.arange(48).reshape(6, 8), 48).astype(np.uint8))
    palette.putpalette([*COLOUR.ravel().tolist(), 0, 0, 0])
    assert (reread(tmp_path, palette, "b.png", transparency=48) == expected).all()


UNDO = {
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("orientation", UNDO)
def test_exif_turns_it_upright(tmp_path, orientation, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(UNDO[orientation](COLOUR))
    assert (reread(tmp_path, stored, name, exif=exif) == COLOUR).all()


def test_a_camera_held_on_its_side(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(CAT) as cat:
        cat.rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif, quality=95)
    turned, upright = (read_pixels(x, (3, 64, 64)) for x in (tmp_path / "a.jpg", CAT))
    assert abs(turned.astype(int) - upright).max() <= 4


@pytest.mark.parametrize(
    ("shape", "crop", "expected"),
    [
        ((3, 6, 6), 1, COLOUR[:, 1:7]),
        ((3, 2, 8), 1, COLOUR[2:4]),
        ((3, 4, 4), 0.65, COLOUR[1:5, 2:6]),
    ],
)
def test_the_middle_is_kept_and_normalised(tmp_path, shape, crop, expected):
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    x = read_photo(tmp_path / "a.png", shape, Preprocessing((0, 0.5, 1), (1, 2, 4), crop))
    assert x.dtype == np.float32
    wanted = (expected / 255 - [0, 0.5, 1]) / [1, 2, 4]
    np.testing.assert_allclose(x.transpose(1, 2, 0), wanted, atol=1e-7)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text("<html>"), "is not a photo"),
        (lambda path: path.write_text("%!PS-Adobe-3.0 EPSF-3.0\n"), "is not a photo"),
        (lambda path: path.write_bytes(CAT.read_bytes()[:9000]), "truncated"),
        (lambda path: path.write_bytes(b"P5 12000 12000 255 "), "more than 134,217,728 pixels"),
        (lambda path: path.write_bytes(b"P5 90000 90000 255 "), "more than 134,217,728 pixels"),
        (lambda path: Image.new("L", (9000, 1)).save(path), "once scaled"),
        (lambda path: Image.new("F", (4, 4)).save(path), "no known range"),
        (lambda path: Image.new("I", (4, 4)).save(path), "no known range"),
    ],
)
def test_bad_photos(tmp_path, write, message):
    write(tmp_path / "a.tif")
    with pytest.raises(NetcError, match=message):
        read_pixels(tmp_path / "a.tif", (3, 224, 224))


def test_preprocessing_survives_json():
    ours = Preprocessing([0.1], [0.3], 0.875, "bicubic")
    assert Preprocessing.from_json(ours.to_json()) == ours
