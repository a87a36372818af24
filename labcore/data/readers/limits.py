"""What an import may hold. Readers check these before they decode anything."""

import math

from labcore.errors import UserError

MOST_SAMPLES = 5_000_000
MOST_CLASSES = 10_000
MOST_FEATURES = 100_000
LARGEST_SIDE = 1024
"""Of a stored image."""
MOST_PIXELS = 100_000_000
"""Of one image file."""
MOST_STORED_BYTES = 200 * 2**30
MOST_BYTES_IN_MEMORY = 8 * 2**30
"""Of arrays and tables, which are read whole."""
MOST_ARCHIVE_ENTRIES = 2_000_000
MOST_EXPANSION = 200
"""How many times its own size an archive may unpack to, once that is above `SMALL_ARCHIVE`."""
SMALL_ARCHIVE = 256 * 2**20


def in_units(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} TB"


def check_side(size: int | None) -> None:
    if size is not None and not 1 <= size <= LARGEST_SIDE:
        raise UserError(f"--size must be from 1 to {LARGEST_SIDE:,} pixels, not {size:,}.")


def most_unpacked(packed: int) -> int:
    return max(SMALL_ARCHIVE, MOST_EXPANSION * packed)


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > most_unpacked(packed):
        raise UserError(
            f"{name} unpacks from {in_units(packed)} to {in_units(unpacked)}; the limit is "
            f"{MOST_EXPANSION} times its size. If that is as meant, unpack it and add the result."
        )


def check_entries(name: str, count: int) -> None:
    if count > MOST_ARCHIVE_ENTRIES:
        raise UserError(
            f"{name} holds more than {MOST_ARCHIVE_ENTRIES:,} files and folders, which is the "
            "limit. Use a part of it."
        )


def check_in_memory(name: str, size: int) -> None:
    if size > MOST_BYTES_IN_MEMORY:
        raise UserError(
            f"{name} would take {in_units(size)} of memory; the limit for arrays and tables is "
            f"{in_units(MOST_BYTES_IN_MEMORY)}. Use a part, or a folder of images."
        )


def check_shape(name: str, shape: tuple[int, ...]) -> None:
    """`shape` is that of `Rows`."""
    count, *sample = shape
    if count > MOST_SAMPLES:
        raise UserError(f"{name} has {count:,} samples; the limit is {MOST_SAMPLES:,}. Use a part.")
    if len(sample) == 1 and sample[0] > MOST_FEATURES:
        raise UserError(
            f"{name} has {sample[0]:,} features; the limit is {MOST_FEATURES:,}. Keep fewer."
        )
    if len(sample) == 3 and max(sample[1:]) > LARGEST_SIDE:
        raise UserError(
            f"{name} has {sample[1]}×{sample[2]} images; the limit is {LARGEST_SIDE:,} pixels a "
            "side. Save smaller ones."
        )
    if (size := stored_bytes(shape)) > MOST_STORED_BYTES:
        raise UserError(
            f"{name} would take {in_units(size)}; the limit is {in_units(MOST_STORED_BYTES)}. "
            "Use a part of it, or a smaller --size."
        )


def stored_bytes(shape: tuple[int, ...]) -> int:
    return math.prod(shape) * (4 if len(shape) == 2 else 1)
