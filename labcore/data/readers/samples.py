"""Turns arrays of any layout and range into uint8 images, or float32 features."""

import math
from itertools import permutations

import numpy as np

from labcore.data.dataset import chunks
from labcore.data.readers import limits
from labcore.errors import UserError

Arrays = dict[str, np.ndarray]
"""The samples of every split, each under the name by which the user knows it."""
SMALLEST_SIDE = 8
"""Of an image that was saved as a flat row."""
_CHANNELS = (1, 3, 4)
FAMILIAR_ROWS = {784: (1, 28, 28), 3072: (3, 32, 32)}
_CHUNK_BYTES = 2**20
_SLACK = 1e-3
_DIMMEST_WHITE = 32
"""Fractional values that never reach this are not on a scale of 0 to 255."""


def as_samples(arrays: Arrays) -> tuple[Arrays, list[str]]:
    """Gives images or features, whichever the arrays hold, and notes on what was decided."""
    shaped = {}
    for where, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise UserError(f"{where} holds {array.dtype.name} values. Save real numbers.")
        sample = _sample_shape(array.shape, where)
        if len(sample) == array.ndim - 1 == 3 and _channels_last(array.shape, where):
            array = np.moveaxis(array, 3, 1)
        shaped[where] = array.reshape(len(array), *sample)
        _check_finite(shaped[where], where)
    (first, reference), *others = shaped.items()
    for where, array in others:
        if array.shape[1:] != reference.shape[1:]:
            raise UserError(
                f"Samples have shape {arrays[first].shape[1:]} in {first} and "
                f"{arrays[where].shape[1:]} in {where}. Make them the same."
            )
    if reference.ndim == 4:
        return _as_images(shaped)
    if (shape := FAMILIAR_ROWS.get(reference.shape[1])) and look_like_pixels(shaped):
        return unflatten(shaped, shape)
    return {where: array.astype(np.float32, copy=False) for where, array in shaped.items()}, []


def _sample_shape(shape: tuple[int, ...], where: str) -> tuple[int, ...]:
    """One sample's features, or its channels, height and width. Checks the limits."""
    sample = shape[1:]
    if not shape or len(sample) > 3 or 0 in sample:
        raise UserError(
            f"{where} has shape {shape}. Save samples × features, samples × height × width, or "
            "images with their channels first or last."
        )
    if sum(side > 1 for side in sample) <= 1:
        sample = (math.prod(sample),)
    elif len(sample) == 2:
        sample = (1, *sample)
    elif _channels_last(shape, where):
        sample = (sample[2], *sample[:2])
    limits.check_shape(where, (shape[0], *sample))
    return sample


def look_like_pixels(rows: Arrays) -> bool:
    """Bytes from dark to bright, or rows of a familiar length whose white is 1."""
    low, high = _range_of(rows)
    if 0 <= low < 128 <= high <= 255 and _are_multiples(rows, 1):
        return True
    if next(iter(rows.values())).shape[1] not in FAMILIAR_ROWS:
        return False
    if len(rows) > 1 and any(look_like_pixels({where: rows[where]}) for where in rows):
        _check_same_scale(rows)
    return low >= -1 - _SLACK and abs(high - 1) <= _SLACK


def square_shape(count: int) -> tuple[int, int, int] | None:
    """The grey or colour square image that has `count` values."""
    for channels in (1, 3):
        side = math.isqrt(count // channels)
        if channels * side * side == count and side >= SMALLEST_SIDE:
            return channels, side, side
    return None


def unflatten(arrays: Arrays, shape: tuple[int, int, int]) -> tuple[Arrays, list[str]]:
    """Gives images from flat rows."""
    first = next(iter(arrays.values()))
    channels, height, width = shape

    def planar(rows: np.ndarray) -> np.ndarray:
        return rows.reshape(-1, channels, height, width)

    def interleaved(rows: np.ndarray) -> np.ndarray:
        return np.moveaxis(rows.reshape(-1, height, width, channels), 3, 1)

    layout = min(planar, interleaved, key=lambda layout: _roughness(layout(first[:256])))
    images, notes = _as_images({where: layout(rows) for where, rows in arrays.items()})
    order = "channel by channel" if layout is planar else "pixel by pixel"
    kind = "grey images" if channels == 1 else f"colour images, {order} (the smoother reading)"
    return images, [
        f"Rows of {first.shape[1]:,} values were read as {height}×{width} {kind}.",
        *notes,
    ]


def _as_images(arrays: Arrays) -> tuple[Arrays, list[str]]:
    """Brings images whose channels come first to uint8, all by the same scale."""
    black, white, notes = _scale_of(arrays)
    has_alpha = next(iter(arrays.values())).shape[1] == 4
    if has_alpha:
        notes.append("The fourth channel was read as opacity, and the images were laid on white.")
    images = {}
    for where, array in arrays.items():
        if array.dtype == np.uint8 and white == 255 and not has_alpha:
            images[where] = array
            continue
        converted = []
        for chunk in chunks(array, _CHUNK_BYTES):
            values = (chunk.astype(np.float64) - black) * (255 / (white - black))
            if has_alpha:
                values = 255 - (255 - values[:, :3]) * (values[:, 3:] / 255)
            converted.append(np.rint(values).clip(0, 255).astype(np.uint8))
        images[where] = np.concatenate(converted)
    return images, notes


def _scale_of(arrays: Arrays) -> tuple[float, float, list[str]]:
    """The values of black and white."""
    _check_same_scale(arrays)
    low, high = _range_of(arrays)
    if low >= -1 - _SLACK and high <= 1 + _SLACK:
        return (0 if low >= -_SLACK else -1), 1, []
    if low >= 0 and high <= 255 + _SLACK:
        if high >= _DIMMEST_WHITE:
            return 0, 255, []
        if _are_multiples(arrays, 1):
            return 0, 255, [f"Pixels reach only {high:g} of 255, so the images look dark."]
    elif low >= 0 and high < 2**16:
        note = "16-bit pixels were reduced to 8 bits."
        if _are_multiples(arrays, 256):
            return 0, 255 * 256, [note]
        if _are_multiples(arrays, 257) or (high >= 2**15 and _are_multiples(arrays, 1)):
            return 0, 2**16 - 1, [note]
    if low == high:
        raise UserError(f"Every pixel of {next(iter(arrays))} is {low:g}. Check how it was saved.")
    return low, high, [f"Pixels from {low:.4g} to {high:.4g} were rescaled to run from 0 to 255."]


def _check_same_scale(arrays: Arrays) -> None:
    ranges = {where: _range_of({where: array}) for where, array in arrays.items()}
    varied = {where: (low, high) for where, (low, high) in ranges.items() if low < high}
    for one, other in permutations(varied, 2):
        (low, high), (other_low, other_high) = varied[one], varied[other]
        reach, other_reach = max(-low, high), max(-other_low, other_high)
        only_one_is_centred = other_low >= 0 and -low > (high - low) / 20
        only_one_ends_at_1 = other_reach <= 1 + _SLACK and reach > 1.5
        if only_one_is_centred or only_one_ends_at_1 or reach > 7 * other_reach:
            raise UserError(
                f"Pixels run from {low:.4g} to {high:.4g} in {one}, but from {other_low:.4g} to "
                f"{other_high:.4g} in {other}. Save every split on the same scale."
            )


def _channels_last(shape: tuple[int, ...], where: str) -> bool:
    _, first, middle, last = shape
    could_lead, could_trail = first in _CHANNELS, last in _CHANNELS
    if could_lead and could_trail:
        could_lead, could_trail = middle == last, first == middle
    if could_lead == could_trail:
        raise UserError(
            f"{where} has shape {shape}, which does not show where the channels are. Save images "
            "of 1, 3 or 4 channels, first or last, and over 4 pixels a side."
        )
    return could_trail


def _check_finite(array: np.ndarray, where: str) -> None:
    if array.dtype.kind != "f":
        return
    largest, within = np.finfo(np.float32).max, tuple(range(1, array.ndim))
    faulty = ~((array.min(axis=within) >= -largest) & (array.max(axis=within) <= largest))
    if faulty.any():
        raise UserError(
            f"{where}, row {faulty.argmax():,} (counting from 0) holds NaN, infinity or a number "
            "too large for float32. Replace the value, or remove the row."
        )


def _range_of(arrays: Arrays) -> tuple[float, float]:
    return (
        min(float(array.min()) for array in arrays.values()),
        max(float(array.max()) for array in arrays.values()),
    )


def _are_multiples(arrays: Arrays, of: int) -> bool:
    scaled = (
        chunk / np.float64(of)
        for array in arrays.values()
        if of > 1 or array.dtype.kind == "f"
        for chunk in chunks(array, _CHUNK_BYTES)
    )
    return all((chunk == np.rint(chunk)).all() for chunk in scaled)


def _roughness(images: np.ndarray) -> float:
    values = images.astype(np.float64)
    return float(sum(np.abs(np.diff(values, axis=axis)).mean() for axis in (2, 3)))
