"""Photos: from an image file to a net's input, prepared as its weights were trained."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from math import floor, isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast, get_args

import numpy as np

from ..graph.errors import NetcError
from ..graph.types import Shape
from ..semantics.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]

SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"]
)
PIXELS = 2**27
"""The most that a photo may have, before or after it is scaled."""
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_MODES = {1: "L", 3: "RGB"}


@dataclass(frozen=True)
class Preprocessing:
    """A photo is scaled and cut to the input's size, and then x = (pixel − mean) / std."""

    mean: tuple[float, ...]
    """For each channel, of pixels in [0, 1]."""
    std: tuple[float, ...]
    crop: float = 1.0
    """The share of the shorter side that is kept, about the centre."""
    interpolation: Interpolation = "bilinear"

    def __post_init__(self) -> None:
        try:
            for name in ("mean", "std"):
                object.__setattr__(self, name, tuple(float(x + 0) for x in getattr(self, name)))
            object.__setattr__(self, "crop", float(self.crop + 0))
        except TypeError:
            raise NetcError("`mean` and `std` are lists of numbers, and `crop` is one") from None
        if not 0 < len(self.mean) == len(self.std):
            raise NetcError("`mean` and `std` must each have one number for each channel")
        if not all(map(isfinite, self.mean + self.std)) or min(self.std) <= 0:
            raise NetcError("`mean` and `std` must be finite, and `std` positive")
        if not 0 < self.crop <= 1:
            raise NetcError(f"`crop` must be above 0 and at most 1, not {self.crop}")
        if self.interpolation not in (known := get_args(Interpolation)):
            raise NetcError(f"`interpolation` is one of {', '.join(known)}")

    @classmethod
    def from_dict(cls, data: object) -> Preprocessing:
        names = [field.name for field in fields(cls)]
        given = cast(Mapping[str, Any], data) if isinstance(data, Mapping) else dict[str, Any]()
        if not {"mean", "std"} <= given.keys() <= set(names):
            raise NetcError(
                "preprocessing has `mean` and `std`, and may have `crop` and `interpolation`"
            )
        return cls(**given)

    @classmethod
    def from_json(cls, text: str) -> Preprocessing:
        return cls.from_dict(json.loads(text))

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def normalise(self, pixels: Array) -> Array:
        """From bytes [..., c, h, w] to the net's float32."""
        if pixels.shape[-3] != len(self.mean):
            raise NetcError(
                f"the preprocessing is for {len(self.mean)} channels, not {pixels.shape[-3]}"
            )
        mean, std = (np.array(x, np.float32)[:, None, None] for x in (self.mean, self.std))
        return (np.asarray(pixels, np.float32, order="C") / np.float32(255) - mean) / std


def is_photo(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


def read_photo(path: str | os.PathLike[str], shape: Shape, preprocessing: Preprocessing) -> Array:
    """A net's input of this shape [c, h, w], in float32."""
    pixels = read_pixels(path, shape, preprocessing.crop, preprocessing.interpolation)
    return preprocessing.normalise(pixels)


def read_pixels(
    path: str | os.PathLike[str],
    shape: Shape,
    crop: float = 1.0,
    interpolation: Interpolation = "bilinear",
) -> Array:
    """Bytes [c, h, w]: the middle of the photo, once it is scaled to cover [h, w] / crop.

    Sizes and offsets are rounded as timm and torchvision round them.
    """
    from PIL.Image import Resampling

    if len(shape) != 3 or shape[0] not in _MODES:
        raise NetcError(f"a photo gives [3, h, w] or [1, h, w], but the net takes {list(shape)}")
    channels, h, w = shape
    image = open_photo(path, channels)
    tall, wide = floor(h / crop), floor(w / crop)
    size = (
        max(wide, tall * image.width // image.height),
        max(tall, wide * image.height // image.width),
    )
    if size[0] * size[1] > PIXELS:
        raise NetcError(f"{path} would have more than {PIXELS:,} pixels once scaled: crop it")
    left, top = round((size[0] - w) / 2), round((size[1] - h) / 2)
    scaled = image.resize(size, Resampling[interpolation.upper()])
    return np.atleast_3d(np.asarray(scaled.crop((left, top, left + w, top + h)))).transpose(2, 0, 1)


def open_photo(path: str | os.PathLike[str], channels: int = 3) -> Image:
    """The photo as a viewer shows it: upright and over white, in 8-bit colour or grey."""
    from PIL import Image, ImageOps

    too_large = NetcError(f"{path} has more than {PIXELS:,} pixels: scale it down")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            file = Image.open(path, formats=_FORMATS)
        with file:
            if file.width * file.height > PIXELS:
                raise too_large
            deep = file.mode.startswith("I;16") or (file.mode == "I" and file.format != "TIFF")
            if file.mode in ("I", "F") and not deep:
                raise NetcError(f"{path} has pixels of no known range: save it in 8 or 16 bits")
            image = ImageOps.exif_transpose(file)
        if deep:  # Pillow's own conversion would clip at 255
            image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert(_MODES[channels])
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise NetcError(f"{path} is not a photo in any of {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError) as error:
        reason = getattr(error, "strerror", None) or error
        raise NetcError(f"can't read {path}: {reason}") from error
