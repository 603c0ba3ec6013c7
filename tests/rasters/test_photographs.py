import struct

import numpy as np
import pytest
from PIL import Image, ImageOps
from rasterio.windows import Window

from imagery import make_reflectance, write_numbers
from satzoo.rasters import Grid, Provenance, open_mask, open_raster, write_altered
from satzoo.utils.errors import InputError

ORIENTATION_TAG = 274
PIXELS = (make_reflectance(24, 40, 3) * 900).clip(1, 255).astype("uint8")
OPACITY = np.uint8(255) * (np.arange(24 * 40).reshape(24, 40) % 7 > 0)


def save_with_orientation(pixels, path, orientation):
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = orientation
    Image.fromarray(pixels).save(path, exif=exif, lossless=True, subsampling=0)
    return path


def read_displayed_pixels(path):
    with Image.open(path) as image:
        return np.array(ImageOps.exif_transpose(image))


def read_pixels(raster, window=None):
    return raster.read_digital_numbers(window).transpose(1, 2, 0)


def orient_pixels(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[ORIENTATION_TAG] = orientation
    return np.array(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_photograph_with_orientation_is_read_and_written_upright(suffix, orientation, tmp_path):
    with open_raster(save_with_orientation(PIXELS, tmp_path / f"upright{suffix}", 1)) as upright:
        expected = orient_pixels(read_pixels(upright), orientation)
    window = Window(3, 5, 7, 11)
    with open_raster(save_with_orientation(PIXELS, tmp_path / f"in{suffix}", orientation)) as raster:
        np.testing.assert_array_equal(read_pixels(raster), expected)
        np.testing.assert_array_equal(read_pixels(raster, window), expected[window.toslices()])
        with write_altered(raster, tmp_path / "out.png", Provenance("test")) as writer:
            writer.copy(raster.grid.full_window)
    np.testing.assert_array_equal(read_displayed_pixels(tmp_path / "out.png"), expected)
    with open_raster(tmp_path / "out.png") as output:
        assert "EXIF_Orientation" not in output.tags


@pytest.mark.parametrize("orientation", range(1, 9))
def test_mask_and_alpha_with_orientation_are_read_upright(orientation, tmp_path):
    expected = orient_pixels(OPACITY, orientation) > 0
    mask_path = save_with_orientation(OPACITY, tmp_path / "mask.png", orientation)
    with open_mask(mask_path, Grid(*expected.shape)) as mask:
        np.testing.assert_array_equal(mask.read(), expected)
    rgba_path = save_with_orientation(np.dstack([PIXELS, OPACITY]), tmp_path / "rgba.png", orientation)
    with open_raster(rgba_path) as raster:
        np.testing.assert_array_equal(raster.read().valid, expected)


@pytest.mark.parametrize("exif", [b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0MM"])
def test_photograph_with_malformed_exif_is_read_as_stored(exif, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "in.png", exif=exif)
    with open_raster(tmp_path / "in.png") as raster:
        np.testing.assert_array_equal(read_pixels(raster), PIXELS)


def test_georeferenced_file_with_orientation_is_read_as_stored(tmp_path):
    path = save_with_orientation(PIXELS, tmp_path / "in.png", 6)
    (tmp_path / "in.pgw").write_text("1\n0\n0\n-1\n500000\n5200000\n")
    with open_raster(path) as raster:
        np.testing.assert_array_equal(read_pixels(raster), PIXELS)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("in.webp", "RGB"), ("in.webp", "RGBA"), ("in.bmp", "RGB"), ("in.bmp", "RGBA"), ("in.bmp", "L")],
)
def test_webp_and_bmp_are_decoded(name, mode, tmp_path):
    image = Image.fromarray(PIXELS).convert(mode)
    image.save(tmp_path / name, lossless=True)
    with open_raster(tmp_path / name) as raster:
        np.testing.assert_array_equal(read_pixels(raster), np.atleast_3d(image)[..., :3])
        assert raster.read().valid.all()


def test_bmp_with_version_5_header_is_decoded(tmp_path):
    header = struct.pack("<IiiHH", 124, 40, 24, 1, 24).ljust(124, b"\0")
    content = PIXELS[::-1, :, ::-1].tobytes()
    (tmp_path / "in.bmp").write_bytes(
        b"BM" + struct.pack("<III", 138 + len(content), 0, 138) + header + content
    )
    with open_raster(tmp_path / "in.bmp") as raster:
        assert raster.band_names == ("red", "green", "blue")
        np.testing.assert_array_equal(read_pixels(raster), PIXELS)


@pytest.mark.parametrize("name", ["in.webp", "in.bmp"])
def test_truncated_webp_or_bmp_raises(name, tmp_path):
    path = tmp_path / name
    Image.fromarray(PIXELS).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="truncated or corrupt"), open_raster(path) as raster:
        raster.read()


def test_tiff_without_orientation_is_read_as_stored(tmp_path):
    options = {"origin": None, "bigtiff": "yes", "endianness": "big"}
    with open_raster(write_numbers(tmp_path / "in.tif", PIXELS.transpose(2, 0, 1), **options)) as raster:
        np.testing.assert_array_equal(read_pixels(raster), PIXELS)


MALFORMED_XMP, MALFORMED_EXIF = (
    b"http://ns.adobe.com/xap/1.0/\0<?xpacket?><x:xmpmeta><a",
    b"Exif\0\0not a TIFF",
)


@pytest.mark.parametrize("segments", [[MALFORMED_XMP], [MALFORMED_EXIF], [MALFORMED_EXIF, MALFORMED_XMP]])
def test_jpeg_with_malformed_metadata_has_the_pixels_of_a_clean_one(tmp_path, segments):
    clean_path, malformed_path = tmp_path / "clean.jpg", tmp_path / "malformed.jpg"
    Image.fromarray(np.random.default_rng(0).integers(1, 256, (16, 16, 3), np.uint8)).save(clean_path)
    metadata = b"".join(b"\xff\xe1" + (len(segment) + 2).to_bytes(2) + segment for segment in segments)
    malformed_path.write_bytes(b"\xff\xd8" + metadata + clean_path.read_bytes()[2:])
    with open_raster(clean_path) as clean, open_raster(malformed_path) as malformed:
        np.testing.assert_array_equal(malformed.read().reflectance, clean.read().reflectance)
