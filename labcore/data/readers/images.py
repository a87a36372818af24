"""Decodes image files of any mode into upright 8-bit pixels of one shape, when asked for."""

import os
import re
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from labcore.data.readers import limits
from labcore.data.readers.raw import SPLITS, Progress, RawSplit, Rows, SplitName, no_progress
from labcore.errors import UserError

Shape = tuple[int, int, int]
"""Channels, height, width."""

# Named one by one, because Pillow hands some other formats (EPS) to outside programs.
_FORMAT_SUFFIXES = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png .apng",
    "BMP": ".bmp",
    "GIF": ".gif",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "PPM": ".ppm .pgm .pbm .pnm",
}
_UNSUPPORTED = (
    ".heic .heif .avif .jxl .jp2 .j2k .svg .eps .psd .tga .exr .hdr .dcm "
    ".dng .cr2 .cr3 .nef .arw .orf .raf .rw2"
)
_FORMATS = tuple(_FORMAT_SUFFIXES)
SUFFIXES = frozenset(" ".join(_FORMAT_SUFFIXES.values()).split())
UNSUPPORTED_SUFFIXES = frozenset(_UNSUPPORTED.split())
FORMATS_IN_WORDS = "JPEG, PNG, BMP, GIF, TIFF, WebP or PPM"
LARGEST_KEPT_SIDE = 128
LARGEST_DEFAULT_SIDE = 64
_THREADS = min(8, os.cpu_count() or 1)
_UNSCALED_MODES = ("I", "F")
"""32-bit values, whose files do not say which value is white."""
_DEEP_WHITE = 65_535
_WHITES = (1, 255, _DEEP_WHITE)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# `limits.MOST_PIXELS` stands in its place.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class ImageFile:
    name: str
    """As messages give it."""
    open: Callable[[], IO[bytes]]
    """May be called from several threads at once."""


class LabelledImage(NamedTuple):
    file: ImageFile
    label: int
    domain: int | None = None


def image_split(
    images: Sequence[LabelledImage], shape: Shape, white: int = _DEEP_WHITE
) -> RawSplit:
    """Makes a split of images, whatever gave them their labels: folders, or a list."""
    domains = [image.domain for image in images if image.domain is not None]
    return RawSplit(
        ImageRows([image.file for image in images], shape, white),
        np.array([image.label for image in images], np.int64),
        np.array(domains, np.int64) if domains else None,
    )


def image_splits(
    images: Sequence[tuple[SplitName, LabelledImage]], size: int | None, progress: Progress
) -> tuple[dict[SplitName, RawSplit], list[str]]:
    """Gives all the images one shape, and sorts them into their splits."""
    shape, white, notes = choose_shape([image.file for _, image in images], size, progress)
    by_split = {split: [image for its, image in images if its == split] for split in SPLITS}
    return {key: image_split(some, shape, white) for key, some in by_split.items() if some}, notes


class ImageRows:
    def __init__(self, files: Sequence[ImageFile], shape: Shape, white: int) -> None:
        self._files, self._shape, self._white = files, shape, white

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self._files), *self._shape)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        decoded = np.empty((len(rows), *self._shape), np.uint8)

        def decode(position: int) -> None:
            with _opened(self._files[rows[position]]) as image:
                decoded[position] = _pixels_of(image, self._shape, self._white)

        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(decode, range(len(rows))))
        return decoded


class ResizedRows:
    """Images that are already arrays, resized as image files are."""

    def __init__(self, rows: Rows, size: int) -> None:
        self._rows, self._size = rows, size

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._rows.shape[:2], self._size, self._size)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        resized = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for position, sample in enumerate(self._rows[rows]):
            for channel, plane in enumerate(sample):
                resized[position, channel] = _fit(Image.fromarray(plane), *self.shape[2:])
        return resized


def choose_shape(
    files: Sequence[ImageFile], size: int | None = None, progress: Progress = no_progress
) -> tuple[Shape, int, list[str]]:
    """The shape to store `files` in, the white of 16-bit ones, and notes on what that changes."""
    sizes, grey, transparent, unscaled, animated = [], 0, 0, 0, 0
    peak, deep_colour = 0, None
    for done, file in enumerate(files, 1):
        with _opened(file) as image:
            sizes.append(_upright_size(image))
            grey += _is_grey(image)
            transparent += image.has_transparency_data
            unscaled += _is_unscaled(image)
            animated += getattr(image, "is_animated", False) and image.format != "MPO"
            if in_colour := _is_deep_colour(image):
                deep_colour = file
            # All else reads headers alone, and so does this once the depth is settled.
            if peak < 2**14 and (in_colour or _is_deep_grey(image)):
                peak = max(peak, 1, _brightest(image))
        if done % 200 == 0 or done == len(files):
            progress("Checking images", done, len(files))
    (height, width), notes = _choose_sides(sizes, size)
    channels = 1 if grey == len(files) else 3
    remarks = {
        "Grey images are stored in colour like the rest": grey if channels == 3 else 0,
        "Images that can be transparent were laid on white": transparent,
        "32-bit images were each scaled from the first of 0–1, 0–255 and 0–65,535 that holds "
        "their values, or else from their own range": unscaled,
        "Of files with several frames, the first frame was kept": animated,
    }
    notes += [f"{text} ({count:,} of {len(files):,})." for text, count in remarks.items() if count]
    bits = next((bits for bits in (8, 10, 12, 14) if 0 < peak < 2**bits), 16)
    if bits < 16 and deep_colour:
        raise UserError(
            f"16-bit colour images such as {deep_colour.name} use only {bits} bits, and would "
            "be nearly black. Save them with 8 bits, or scale them to fill 16."
        )
    if bits < 16:
        notes.append(f"16-bit images reach only {peak:,}, so they were all read as {bits}-bit.")
    return (channels, height, width), 2**bits - 1, notes


def _choose_sides(
    sizes: list[tuple[int, int]], size: int | None
) -> tuple[tuple[int, int], list[str]]:
    distinct = set(sizes)
    if len(distinct) == 1 and (
        max(sizes[0]) <= LARGEST_KEPT_SIDE if size is None else sizes[0] == (size, size)
    ):
        return sizes[0], []
    side = size or min(LARGEST_DEFAULT_SIDE, statistics.median_low(map(min, sizes)))
    before = "{}×{}".format(*sizes[0]) if len(distinct) == 1 else f"{len(distinct):,} sizes"
    return (side, side), [resizing_note(before, side)]


def resizing_note(before: str, side: int) -> str:
    return (
        f"Images of {before} were resized and centre-cropped to {side}×{side}; --size sets the "
        "side."
    )


@contextmanager
def _opened(file: ImageFile) -> Iterator[Image.Image]:
    too_large = (
        f"{file.name} has more than {limits.MOST_PIXELS:,} pixels, the limit for one image. "
        "Shrink it or remove it."
    )
    try:
        with file.open() as stream, Image.open(stream, formats=_FORMATS) as image:
            if image.width * image.height > limits.MOST_PIXELS:
                raise UserError(too_large)
            yield image
    except UserError:
        raise
    except Image.DecompressionBombError:
        raise UserError(too_large) from None
    except UnidentifiedImageError:
        raise UserError(
            f"{file.name} is empty, damaged, or not a {FORMATS_IN_WORDS} image. Replace it or "
            "remove it."
        ) from None
    except Exception as error:  # Pillow's decoders raise many kinds
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {file.name} ({cause}). Replace it or remove it.") from error


def _upright_size(image: Image.Image) -> tuple[int, int]:
    """Height and width, without decoding. Pillow turns a TIFF by itself."""
    on_its_side = image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8)
    return (image.width, image.height) if on_its_side else (image.height, image.width)


def _is_grey(image: Image.Image) -> bool:
    """Tells from the header, without decoding."""
    if image.mode in ("P", "PA") and image.palette is not None:
        swatch = Image.new("P", (1, 1))
        swatch.putpalette(image.palette.palette, image.palette.rawmode or image.palette.mode)
        colours = swatch.getpalette() or []
        return colours[0::3] == colours[1::3] == colours[2::3]
    return image.mode in ("1", "L", "LA", *_UNSCALED_MODES) or image.mode.startswith("I;16")


def _is_unscaled(image: Image.Image) -> bool:
    # Pillow gives a deep PGM as 32-bit values, already scaled to 16 bits.
    return image.mode in _UNSCALED_MODES and (image.format, image.mode) != ("PPM", "I")


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I")


def _is_deep_colour(image: Image.Image) -> bool:
    """Pillow keeps only the upper 8 bits of these. Ask before decoding."""
    return image.mode in ("RGB", "RGBA") and bool(
        re.search(";16[BLN]", str(getattr(image, "tile", "")))
    )


def _brightest(image: Image.Image) -> int:
    """The largest value of a 16-bit image."""
    if _is_deep_grey(image):
        return int(np.asarray(image).max())
    return int(np.asarray(image)[..., :3].max()) * 256


def _pixels_of(image: Image.Image, shape: Shape, white: int) -> np.ndarray:
    """Decodes an image. `white` applies to 16-bit ones."""
    channels, height, width = shape
    # A JPEG decodes faster at a fraction of its size; twice the target leaves room to filter.
    image.draft(None, (2 * max(height, width),) * 2)
    image.load()
    turn = _TURNS.get(_orientation(image))
    image = _on_white(_in_8_bits(image, white)).convert("L" if channels == 1 else "RGB")
    if turn is not None:
        image = image.transpose(turn)
    return np.atleast_3d(_fit(image, height, width)).transpose(2, 0, 1)


def _fit(image: Image.Image, height: int, width: int) -> np.ndarray:
    """Resizes the short side and crops the centre."""
    if image.size != (width, height):
        image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
    return np.asarray(image)


def _orientation(image: Image.Image) -> int:
    try:
        # PNG's own `getexif` would decode the whole image.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata fails in many ways, and the picture is still good
        return 1


def _in_8_bits(image: Image.Image, white: float) -> Image.Image:
    """Pillow's own conversion clips deep values to 255."""
    if image.mode not in _UNSCALED_MODES and not image.mode.startswith("I;16"):
        return image
    values = np.asarray(image).astype(np.float32)
    black = 0.0
    if _is_unscaled(image):
        finite = values[np.isfinite(values)]
        black, white = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        if black >= 0 and white <= _WHITES[-1]:
            black, white = 0.0, next(usual for usual in _WHITES if white <= usual)
    if "transparency" in image.info:
        values[values == image.info["transparency"]] = white
    levels = (np.nan_to_num(values, nan=black).clip(black, white) - black) / (white - black or 1)
    return Image.fromarray(np.rint(levels * 255).astype(np.uint8))


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB") if image.mode == "LAB" else image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
