import io
import struct
import zlib

import numpy as np
import pytest
from image_files import encoded, noise
from PIL import Image

from labcore.data.readers import limits
from labcore.data.readers.images import ImageFile, ImageRows, ResizedRows, choose_shape
from labcore.errors import UserError

GREY, COLOUR = noise(0, 6, 10), noise(1, 6, 10, 3)


def files_of(*contents):
    return [ImageFile(f"{i}.png", lambda c=c: io.BytesIO(c)) for i, c in enumerate(contents)]


def decode(*contents, size=None):
    files = files_of(*contents)
    shape, white, notes = choose_shape(files, size)
    return ImageRows(files, shape, white)[np.arange(len(files))], " ".join(notes)


@pytest.mark.parametrize(
    ("values", "format"),
    [
        (GREY, "PNG"),
        (GREY, "GIF"),
        (GREY, "BMP"),
        (GREY.astype(np.uint16) * 257, "PNG"),
        (GREY.astype(np.uint16) * 257, "PPM"),
        (GREY.astype(np.uint16) * 257, "TIFF"),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        (GREY.astype(np.int32) * 257, "TIFF"),
        (GREY.astype(np.int32), "TIFF"),
        (GREY.astype(np.float32), "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_grey_of_any_depth_equals_its_8_bit_twin(values, format):
    rows, _ = decode(encoded(Image.fromarray(values), format))
    np.testing.assert_array_equal(rows, GREY[None, None])


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_16_bit_files_share_the_least_depth_that_holds_them(bits, format):
    bright = np.array([[0, 51, 250]])
    deep = [np.rint(x * (2**bits - 1) / 255).astype(np.uint16) for x in (bright // 10, bright)]
    rows, notes = decode(*(encoded(Image.fromarray(values), format) for values in deep))
    assert rows.ravel().tolist() == [0, 5, 25, 0, 51, 250] and f"as {bits}-bit" in notes


def test_16_bit_colour_is_refused_if_it_would_be_black():
    def png(value):
        header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
        pixel = b"IDAT" + zlib.compress(struct.pack(">B3H", 0, value, 0, 0))
        return b"\x89PNG\r\n\x1a\n" + b"".join(
            struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
            for chunk in (header, pixel, b"IEND")
        )

    assert decode(png(200 * 257))[0].ravel().tolist() == [200, 0, 0]
    with pytest.raises(UserError, match="use only 12 bits"):
        decode(png(4095))


def test_signed_floats_are_stretched_and_say_so():
    values = np.array([[-2, 0, 3, np.nan]], np.float32)
    rows, notes = decode(encoded(Image.fromarray(values), "TIFF"))
    assert rows.ravel().tolist() == [0, 102, 255, 0] and "32-bit" in notes


def test_one_bit_is_black_and_white():
    rows, _ = decode(encoded(Image.fromarray(GREY > 127)))
    np.testing.assert_array_equal(rows[0], [(GREY > 127) * 255])


@pytest.mark.parametrize(
    ("mode", "format"), [("RGB", "PNG"), ("RGBA", "PNG"), ("CMYK", "TIFF"), ("RGB", "PPM")]
)
def test_colour_modes_agree(mode, format):
    rows, _ = decode(encoded(Image.fromarray(COLOUR).convert(mode), format))
    np.testing.assert_array_equal(rows[0], COLOUR.transpose(2, 0, 1))


def test_cmyk_jpeg_is_not_inverted():
    rows, _ = decode(encoded(Image.new("RGB", (8, 8), (200, 30, 90)).convert("CMYK"), "JPEG"))
    np.testing.assert_allclose(rows[0, :, 0, 0], (200, 30, 90), atol=3)


def test_every_kind_of_transparency_is_laid_on_white():
    palette = Image.new("P", (2, 2))
    palette.putpalette([255, 0, 0])
    rows, _ = decode(
        encoded(palette),
        encoded(palette, transparency=0),
        encoded(Image.new("RGBA", (2, 2), (255, 0, 0, 51))),
        encoded(Image.new("LA", (2, 2), (0, 51))),
    )
    assert rows[:, :, 0, 0].tolist() == [[255, 0, 0], [255] * 3, [255, 204, 204], [204] * 3]


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, -1)])
def test_exif_rotation_gives_the_upright_picture(format, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = encoded(Image.fromarray(np.rot90(COLOUR, turns)), format, exif=exif, lossless=True)
    rows, notes = decode(stored, encoded(Image.fromarray(COLOUR)))
    np.testing.assert_array_equal(rows[0], rows[1])
    assert rows.shape == (2, 3, 6, 10) and not notes


def test_a_large_photo_is_turned_and_cropped_to_its_centre():
    upright = np.zeros((900, 300), np.uint8)
    upright[250:450], upright[450:650] = 100, 200
    exif = Image.Exif()
    exif[0x0112] = 6
    rows, notes = decode(encoded(Image.fromarray(np.rot90(upright)), "JPEG", exif=exif))
    assert rows.shape == (1, 1, 64, 64) and "900×300" in notes and "--size" in notes
    np.testing.assert_allclose(rows[0, 0, [0, 28, 35, 63], 5], [100, 100, 200, 200], atol=3)


def test_an_animation_gives_its_first_frame():
    first, second = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    rows, notes = decode(encoded(first, "GIF", save_all=True, append_images=[second]))
    assert rows[0, :, 0, 0].tolist() == [255, 0, 0] and "first frame" in notes


@pytest.mark.parametrize(
    ("sides", "size", "expected"),
    [
        ([(128, 90)] * 2, None, (90, 128)),
        ([(129, 129)], None, (64, 64)),
        ([(10, 30), (40, 20), (50, 50)], None, (20, 20)),
        ([(10, 10)], 32, (32, 32)),
    ],
)
def test_the_stored_size(sides, size, expected):
    rows, _ = decode(*(encoded(Image.new("L", side)) for side in sides), size=size)
    assert rows.shape[1:] == (1, *expected)


def test_arrays_are_resized_as_files_are():
    rows, _ = decode(encoded(Image.fromarray(COLOUR)), size=4)
    resized = ResizedRows(COLOUR.transpose(2, 0, 1)[None], 4)
    np.testing.assert_array_equal(resized[np.arange(1)], rows)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>Not found</html>",
        encoded(Image.fromarray(COLOUR))[:-60],
        encoded(Image.fromarray(noise(2, 64, 64, 3)), "JPEG")[:-500],
        encoded(Image.fromarray(COLOUR), "EPS"),
    ],
    ids=["empty", "text", "cut png", "cut jpeg", "eps"],
)
def test_a_broken_file_is_named(content):
    with pytest.raises(UserError, match=r"1\.png"):
        decode(encoded(Image.fromarray(COLOUR)), content)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_001, 50_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(UserError, match=f"0.png has more than {limits.MOST_PIXELS:,} pixels"):
        choose_shape(files_of(f"P5 {side} {side} 255 ".encode()), None)
