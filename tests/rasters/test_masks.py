import io

import numpy as np
import pytest
import rasterio
from PIL import Image, ImageFilter
from rasterio.windows import Window

from imagery import make_reflectance, write_numbers, write_scene
from satzoo.rasters import Grid, GridMismatch, open_mask, open_raster, tile_windows, write_single_band
from satzoo.utils.errors import InputError

GRID = Grid(90, 120)
ROWS, COLUMNS = np.mgrid[:90, :120]
FOREGROUND = np.hypot(ROWS - 40, COLUMNS - 70) < 21
BINARY = np.uint8(255) * FOREGROUND
BLACK = np.zeros_like(BINARY)
PHOTOGRAPH = (make_reflectance(90, 120, 3) * 900).clip(0, 255).astype("uint8")


def decode_image(image, path, **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    with open_mask(path, GRID) as mask:
        return mask.read()


def make_two_color_image(background, foreground):
    return np.array([background, foreground], "uint8")[FOREGROUND.astype(int)]


def make_palette_image(indexes, colors):
    image = Image.fromarray(indexes.astype("uint8"))
    image.putpalette(np.ravel(colors).tolist())
    return image


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
@pytest.mark.parametrize(
    ("background", "foreground"),
    [
        (0, 255), (0, 1), (1, 255), (1, 2), (3, 200),
        ((0, 0, 0), (255, 255, 255)), ((1, 1, 1), (255, 255, 255)), ((0, 0, 0), (0, 0, 255)),
        ((0, 0, 0, 255), (255, 255, 255, 255)),
    ],
)  # fmt: skip
def test_mask_with_two_colors_selects_brighter_one(background, foreground, suffix, tmp_path):
    actual = decode_image(make_two_color_image(background, foreground), tmp_path / f"mask{suffix}")
    np.testing.assert_array_equal(actual, FOREGROUND)


@pytest.mark.parametrize(
    ("fill", "background", "foreground", "dtype"),
    [(-1, -1, 1, "int16"), (-9999, -9999, 1, "float32"), (-9999, 0, 1, "float32"), (0, 0, -1, "int16")],
)
def test_mask_with_negative_values_selects_foreground(fill, background, foreground, dtype, tmp_path):
    values = np.where(COLUMNS < 10, fill, np.where(FOREGROUND, foreground, background))
    with open_mask(write_numbers(tmp_path / "mask.tif", values[None].astype(dtype)), GRID) as mask:
        np.testing.assert_array_equal(mask.read(), FOREGROUND)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_one_bit_mask_selects_white(suffix, tmp_path):
    np.testing.assert_array_equal(decode_image(FOREGROUND, tmp_path / f"mask{suffix}"), FOREGROUND)


@pytest.mark.parametrize(
    ("background", "foreground"),
    [
        ((0, 0, 0, 0), (0, 0, 0, 255)),
        ((255, 255, 255, 0), (255, 255, 255, 255)),
        ((0, 0, 0, 0), (255, 0, 0, 128)),
        ((0, 0), (0, 255)),
    ],
)
def test_mask_on_transparent_background_selects_opaque_pixels(background, foreground, tmp_path):
    actual = decode_image(make_two_color_image(background, foreground), tmp_path / "mask.png")
    np.testing.assert_array_equal(actual, FOREGROUND)


def test_cutout_of_photograph_selects_opaque_pixels(tmp_path):
    actual = decode_image(np.dstack([PHOTOGRAPH, BINARY]), tmp_path / "mask.png")
    np.testing.assert_array_equal(actual, FOREGROUND)


@pytest.mark.parametrize(
    ("indexes", "colors"),
    [
        (FOREGROUND, [(0, 0, 0), (128, 0, 0)]),
        (~FOREGROUND, [(255, 255, 255), (0, 0, 0)]),
        (FOREGROUND, [(255, 255, 255), (255, 0, 0)]),
        (FOREGROUND, [(0, 0, 0), (0, 0, 0)]),
        (FOREGROUND * (1 + (ROWS > 40)), [(68, 1, 84), (33, 145, 140), (253, 231, 37)]),
    ],
)
def test_palette_mask_selects_foreground(indexes, colors, tmp_path):
    actual = decode_image(make_palette_image(indexes, colors), tmp_path / "mask.png")
    np.testing.assert_array_equal(actual, FOREGROUND)


@pytest.mark.parametrize("quality", [50, 75, 95])
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("name", ["mask.jpg", "mask.webp", "converted.png"])
def test_lossy_mask_excludes_ringing(name, mode, quality, tmp_path):
    image = Image.fromarray(BINARY).convert(mode)
    if name == "converted.png":
        image.save(jpeg := io.BytesIO(), "JPEG", quality=quality)
        image = Image.open(jpeg)
    np.testing.assert_array_equal(decode_image(image, tmp_path / name, quality=quality), FOREGROUND)


@pytest.mark.parametrize("background", [0, 1])
def test_feathered_mask_selects_everything_above_background(background, tmp_path):
    image = np.maximum(Image.fromarray(BINARY).filter(ImageFilter.GaussianBlur(3)), background)
    np.testing.assert_array_equal(decode_image(image, tmp_path / "mask.png"), image > background)


@pytest.mark.parametrize("labels", [(1, 2), (1, 255), (7, 60_000)])
def test_mask_with_class_labels_selects_nonzero_pixels(labels, tmp_path):
    image = (FOREGROUND * np.where(ROWS > 40, *labels)).astype("uint16")
    np.testing.assert_array_equal(decode_image(image, tmp_path / "mask.png"), FOREGROUND)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize(("value", "expected"), [(0, False), (1, True), (255, True)])
def test_constant_mask_selects_all_or_nothing(value, expected, suffix, tmp_path):
    assert (decode_image(BLACK + value, tmp_path / f"mask{suffix}") == expected).all()


@pytest.mark.parametrize(
    ("name", "image", "cause"),
    [
        ("mask.png", PHOTOGRAPH, "do not separate"),
        ("mask.png", PHOTOGRAPH[..., 0], "do not separate"),
        ("mask.jpg", np.where(ROWS < 12, 120, BINARY).astype("uint8"), "do not separate"),
        ("mask.png", make_two_color_image((255, 255, 255), (255, 0, 0)), "without a black background"),
        ("mask.png", (1 + FOREGROUND + (ROWS > 80) * 2).astype("uint8"), "none is 0"),
        ("mask.png", np.maximum(BINARY, ROWS > 20), "both 0 and 1"),
        ("mask.png", np.dstack([BLACK, 255 - BINARY]), "alpha band"),
    ],
)
def test_ambiguous_mask_raises(name, image, cause, tmp_path):
    with pytest.raises(InputError, match=f"{name} is ambiguous: .*{cause}"):
        decode_image(image, tmp_path / name)


@pytest.mark.parametrize(("dtype", "nodata"), [("float32", np.nan), ("int16", -9999), ("uint8", 255)])
def test_mask_with_nodata_excludes_it(dtype, nodata, tmp_path):
    numbers = np.where(ROWS < 5, nodata, FOREGROUND).astype(dtype)
    with open_mask(write_numbers(tmp_path / "mask.tif", numbers[None], nodata=nodata), GRID) as mask:
        np.testing.assert_array_equal(mask.read(), FOREGROUND)


def test_mask_window_without_background_uses_threshold_of_whole_file(tmp_path):
    Image.fromarray(np.maximum(BINARY, 1)).save(tmp_path / "mask.png")
    with open_mask(tmp_path / "mask.png", GRID) as mask:
        assert not mask.read(Window(0, 0, 10, 10)).any()
        assert mask.read(Window(65, 35, 10, 10)).all()


@pytest.fixture
def scene(tmp_path):
    with open_raster(write_scene(tmp_path / "scene.tif", make_reflectance(90, 120))) as raster:
        yield raster


@pytest.mark.parametrize(
    ("name", "dtype"), [("mask.tif", bool), ("mask.png", "uint8"), ("mask.tif", "float32")]
)
def test_written_mask_reads_back_on_cropped_grid(scene, name, dtype, tmp_path):
    with write_single_band(scene.grid, tmp_path / name, dtype) as writer:
        for window in tile_windows(90, 120, 64):
            writer.write(window, FOREGROUND[window.toslices()])
    with open_mask(tmp_path / name, scene.grid.crop(Window(40, 20, 50, 60))) as mask:
        np.testing.assert_array_equal(mask.read(Window(1, 2, 30, 40)), FOREGROUND[22:62, 41:71])


def test_mask_without_georeference_is_matched_by_size(scene, tmp_path):
    path = write_numbers(tmp_path / "mask.tif", FOREGROUND[None].astype("uint8"), origin=None)
    with rasterio.open(path, "r+") as dataset:
        dataset.write_colormap(1, {0: (0, 0, 0), 1: (255, 0, 0)})
    with open_mask(path, scene.grid) as mask:
        np.testing.assert_array_equal(mask.read(), FOREGROUND)
    with pytest.raises(GridMismatch, match="differ in size"):
        open_mask(path, Grid(120, 90))


def test_partial_or_multispectral_mask_raises(scene, tmp_path):
    with pytest.raises(GridMismatch, match="only part"):
        open_mask(write_numbers(tmp_path / "mask.tif", np.ones((1, 9, 9), "uint8")), scene.grid)
    with pytest.raises(InputError, match="4 bands that differ"):
        open_mask(scene.path, scene.grid)
