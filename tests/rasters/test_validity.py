import numpy as np
import pytest
import rasterio
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from imagery import RGBN, make_reflectance, write_numbers
from satzoo.rasters import Provenance, open_raster, tile_windows, write_altered, write_copy

SIZE = 96
ROWS, COLUMNS = np.mgrid[:SIZE, :SIZE]
REFLECTANCE = make_reflectance(SIZE, SIZE).transpose(2, 0, 1)
MULTISPECTRAL = np.rint(REFLECTANCE * 1e4).astype("uint16")
AERIAL = (REFLECTANCE * np.array([900, 900, 900, 400])[:, None, None]).clip(1, 254).astype("uint8")
RGB = AERIAL[:3]
INTERIOR = (abs(ROWS - 50) < 10) & (abs(COLUMNS - 60) < 10)
BORDERS = {
    "strip": COLUMNS < 30,
    "frame": (np.minimum(ROWS, COLUMNS) < 1) | (np.maximum(ROWS, COLUMNS) >= SIZE - 1),
    "corner": ROWS + COLUMNS > 160,
    "rotated": abs(ROWS - 48) + abs(COLUMNS - 48) > 60,
    "notch": (ROWS < 20) & (abs(COLUMNS - 40) < 12),
    "everything": ROWS >= 0,
}


def write_image(directory, numbers, **options):
    return write_numbers(directory / "in.tif", numbers, RGBN[: len(numbers)], **options)


def read_valid_mask(path, bands=None):
    """Return the valid mask, after checking that it does not depend on the window."""
    with open_raster(path) as raster:
        valid = raster.read(bands=bands).valid
    with open_raster(path) as raster:
        for window in tile_windows(SIZE, SIZE, 25):
            np.testing.assert_array_equal(raster.read(window, bands).valid, valid[window.toslices()])
    return valid


def write_constant(source_path, reflectance):
    output_path = source_path.with_name("out.tif")
    with open_raster(source_path) as raster, write_altered(raster, output_path, Provenance("test")) as writer:
        bands = range(len(raster.bands))
        writer.write(raster.grid.full_window, bands, np.full((SIZE, SIZE, len(bands)), reflectance))
    return output_path


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(
    "numbers", [MULTISPECTRAL, MULTISPECTRAL[:3], REFLECTANCE, RGB], ids=["uint16", "rgb16", "float", "rgb8"]
)
def test_undeclared_zero_border_is_invalid(numbers, border, tmp_path):
    path = write_image(tmp_path, numbers * ~BORDERS[border])
    np.testing.assert_array_equal(read_valid_mask(path), ~BORDERS[border])
    np.testing.assert_array_equal(read_valid_mask(path, [1]), ~BORDERS[border])


def test_zero_region_inside_multispectral_scene_is_invalid(tmp_path):
    np.testing.assert_array_equal(
        read_valid_mask(write_image(tmp_path, MULTISPECTRAL * ~INTERIOR)), ~INTERIOR
    )


def test_zero_in_selected_band_only_is_valid(tmp_path):
    numbers = MULTISPECTRAL.copy()
    numbers[0, BORDERS["strip"]] = 0
    assert read_valid_mask(write_image(tmp_path, numbers), [0]).all()


def test_black_pixels_and_shadows_in_photograph_are_valid(tmp_path):
    shadow = ((np.hypot(ROWS - 40, COLUMNS - SIZE) - 12) / 8).clip(0, 1)  # Clipped to 0 at the right edge.
    numbers = (RGB * shadow * ~INTERIOR).astype("uint8")
    numbers[:, -1, 40:44] = 0
    assert read_valid_mask(write_image(tmp_path, numbers)).all()
    border = BORDERS["strip"]
    np.testing.assert_array_equal(read_valid_mask(write_image(tmp_path, numbers * ~border)), ~border)


def test_black_background_of_label_image_is_valid(tmp_path):
    numbers = np.array([255, 128, 0], "uint8")[:, None, None] * INTERIOR
    assert read_valid_mask(write_image(tmp_path, numbers)).all()


@pytest.mark.parametrize("numbers", [MULTISPECTRAL, RGB], ids=["uint16", "rgb8"])
def test_altered_output_keeps_zero_border(numbers, tmp_path):
    border = BORDERS["rotated"]
    with rasterio.open(write_constant(write_image(tmp_path, numbers * ~border), 0.2)) as output:
        assert output.nodata is None
        np.testing.assert_array_equal(output.read().any(axis=0), ~border)


@pytest.mark.parametrize("numbers", [MULTISPECTRAL, REFLECTANCE], ids=["uint16", "float"])
def test_altered_pixel_of_zero_reflectance_remains_valid(numbers, tmp_path):
    assert read_valid_mask(write_constant(write_image(tmp_path, numbers), 0)).all()


def test_copy_with_small_part_of_border_keeps_it_invalid(tmp_path):
    border, window = BORDERS["corner"], Window(50, 50, 34, 34)
    with open_raster(write_image(tmp_path, RGB * ~border)) as raster:
        write_copy(raster, window, None, tmp_path / "tile.tif")
    with open_raster(tmp_path / "tile.tif") as tile:
        np.testing.assert_array_equal(tile.read().valid, ~border[window.toslices()])


@pytest.mark.parametrize(("numbers", "nodata"), [(RGB, 0), (RGB, 255), (MULTISPECTRAL, 0)])
def test_nodata_in_some_bands_is_valid_and_editable(numbers, nodata, tmp_path):
    numbers, border = numbers.copy(), BORDERS["strip"]
    numbers[1, INTERIOR] = numbers[:, border] = nodata
    path = write_image(tmp_path, numbers, nodata=nodata)
    np.testing.assert_array_equal(read_valid_mask(path), ~border)
    np.testing.assert_array_equal(read_valid_mask(path, [1]), ~border)
    with open_raster(write_constant(path, 0.2)) as output:
        np.testing.assert_allclose(output.read().reflectance[~border], 0.2, atol=1e-4)


def test_nodata_in_one_band_at_swath_edge_is_invalid(tmp_path):
    numbers = MULTISPECTRAL.copy()
    numbers[3, BORDERS["strip"]] = 0
    path = write_image(tmp_path, numbers, nodata=0)
    np.testing.assert_array_equal(read_valid_mask(path), ~BORDERS["strip"])
    assert read_valid_mask(path, [0, 1, 2]).all()


@pytest.mark.parametrize(("nodata", "units"), [(0, (1e-4, -0.1)), (65535, None)])
def test_reserved_nodata_in_one_band_is_invalid(nodata, units, tmp_path):
    numbers = MULTISPECTRAL + np.uint16(1000 if units else 0)
    numbers[1, INTERIOR] = nodata
    valid = read_valid_mask(write_image(tmp_path, numbers, nodata=nodata, units=units))
    np.testing.assert_array_equal(valid, ~INTERIOR)


def write_rgba(path, fourth_band):
    options = {"photometric": "RGB", "alpha": "yes"} if path.suffix == ".tif" else {}
    return write_numbers(path, np.concatenate([RGB, fourth_band[None].astype("uint8")]), **options)


@pytest.mark.parametrize("name", ["in.tif", "in.png"])
@pytest.mark.parametrize(
    "near_infrared", [AERIAL[3], AERIAL[3] * (COLUMNS > 70)], ids=["full", "mostly_zero"]
)
def test_near_infrared_tagged_alpha_is_read_and_written_as_band(name, near_infrared, tmp_path):
    path = write_rgba(tmp_path / name, near_infrared)
    with open_raster(path) as raster:
        assert raster.band_names == RGBN
        assert raster.read().valid.all()
    with rasterio.open(write_constant(path, 0.2)) as output:
        assert ColorInterp.alpha not in output.colorinterp
        assert (output.read(4) == 51).all()
    with open_raster(tmp_path / "out.tif") as output:
        assert output.band_names == RGBN


@pytest.mark.parametrize(
    "opacity",
    [
        np.full((SIZE, SIZE), 255),
        255 * INTERIOR,
        128 * ~INTERIOR,
        (COLUMNS * 40).clip(0, 255),
        np.rint(COLUMNS * 2.6),
    ],
    ids=["opaque", "binary", "translucent", "feathered", "gradient"],
)
def test_opacity_band_is_read_and_written_as_alpha(opacity, tmp_path):
    path = write_rgba(tmp_path / "in.tif", opacity)
    np.testing.assert_array_equal(read_valid_mask(path), opacity > 0)
    with rasterio.open(write_constant(path, 0.2)) as output:
        assert output.colorinterp[3] == ColorInterp.alpha
        np.testing.assert_array_equal(output.read(4), opacity)
