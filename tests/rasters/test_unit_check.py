import numpy as np
import pytest
from rasterio.windows import Window

import satzoo
from imagery import RGBN, make_reflectance, write_numbers, write_scene
from providers import ESA_SCENE_ID, write_band_files, write_stac_item
from satzoo.rasters import Provenance, ReadOptions, open_raster, write_altered
from satzoo.utils.errors import InputError

TEXTURE = make_reflectance(128, 128) / make_reflectance(128, 128).mean(axis=(0, 1))


def make_surface(means, contrast=0.3):
    """Return reflectance [128, 128, 4] with the red, green, blue and nir `means`."""
    return np.multiply(means, 1 + contrast * (TEXTURE - 1))


FOREST = make_surface((0.03, 0.05, 0.025, 0.3))
WATER = make_surface((0.015, 0.04, 0.035, 0.006))
GENUINE_SURFACES = {
    "forest": FOREST,
    "water": WATER,
    "dark sea": make_surface((0.003, 0.008, 0.015, 0.001)),
    "hazy sea": make_surface((0.14, 0.14, 0.15, 0.13), 0.1),
    "desert": make_surface((0.55, 0.42, 0.3, 0.65), 0.1),
    "gravel plain": make_surface((0.2, 0.16, 0.16, 0.22), 0.1),
    "sunlit snow": make_surface((1.4, 1.4, 1.45, 1.4), 0.15),
    "cloud": make_surface((0.8, 0.8, 0.82, 0.85)),
    "haze over forest": FOREST + np.linspace(0.09, 0.25, 128)[:, None, None],
}


def read_reflectance(path, window=None, **options):
    with open_raster(path, ReadOptions(**options)) as raster:
        return raster.read(window, raster.find_bands(RGBN)).reflectance


@pytest.mark.parametrize("surface", GENUINE_SURFACES)
@pytest.mark.parametrize("units", [{}, {"scale": 1e-4, "offset": -0.1}, {"dtype": "float32"}])
def test_read_genuine_surface_is_accepted(surface, units, tmp_path):
    path = write_scene(tmp_path / "a.tif", GENUINE_SURFACES[surface], **units)
    np.testing.assert_allclose(read_reflectance(path), GENUINE_SURFACES[surface], atol=1e-4)


@pytest.mark.parametrize(
    ("scale", "offset", "dtype", "advice"),
    [
        (1 / 65535, 0, "uint16", "--scale 1.5259e-05 for"),
        (2.75e-5, -0.2, "uint16", "--scale 2.75e-05 --offset -0.2 for"),
        (2.75e-5, -0.2, "float32", "--scale 2.75e-05 --offset -0.2 for"),
        (1e-4, 0, "float32", "--scale 0.0001 for"),
        (1e-4, -0.1, "float32", "--scale 0.0001 --offset -0.1 for"),
        (1e-4, -0.1, "uint16", "--offset -0.1 for"),
        (1, -0.1, "float32", "--offset -0.1 for"),
    ],
)
def test_read_unstated_encoding_raises_and_advises_its_options(scale, offset, dtype, advice, tmp_path):
    path = write_numbers(
        tmp_path / "a.tif", ((FOREST - offset) / scale).transpose(2, 0, 1).astype(dtype), RGBN
    )
    with pytest.raises(InputError) as error:
        read_reflectance(path, Window(0, 0, 2, 2))
    assert f"Pass {advice}" in str(error.value)
    assert satzoo.data_info(path)["problems"] == [str(error.value)]
    np.testing.assert_allclose(read_reflectance(path, scale=scale, offset=offset), FOREST, atol=2e-4)


def test_read_water_with_unstated_offset_raises(tmp_path):
    with pytest.raises(InputError, match=r"--offset -0\.1"):
        read_reflectance(write_scene(tmp_path / "a.tif", WATER + 0.1))


@pytest.mark.parametrize(
    "means",
    [(0.05, 0.08, 0.09, 0.28), (0.04, 0.06, 0.09, 0.025), (0.04, 0.06, 0.03, 0.3), (0.04, 0.06, 0.04, 0.02)],
    ids=["level 1 vegetation", "level 1 water", "level 2 vegetation", "level 2 water"],
)
def test_read_desert_with_small_dark_area_and_unstated_offset_raises(means, tmp_path):
    scene = GENUINE_SURFACES["desert"].copy()
    scene[:10] = make_surface(means, 0.05)[:10]
    with pytest.raises(InputError, match=r"--offset -0\.1"):
        read_reflectance(write_scene(tmp_path / "a.tif", scene + 0.1))


def test_read_small_chip_with_shadow_near_offset_is_accepted(tmp_path):
    scene = GENUINE_SURFACES["gravel plain"][:64, :64].copy()
    scene[:4] = 0.1
    np.testing.assert_allclose(read_reflectance(write_scene(tmp_path / "a.tif", scene)), scene, atol=1e-4)


def test_read_narrow_undeclared_negative_fill_raises(tmp_path):
    numbers = (FOREST * 1e4).transpose(2, 0, 1).astype("int16")
    numbers[:, 0] = -9999
    with pytest.raises(InputError, match="--nodata -9999"):
        read_reflectance(write_numbers(tmp_path / "a.tif", numbers, RGBN))


def test_read_percent_reflectance_advises_its_scale(tmp_path):
    with pytest.raises(InputError, match=r"--scale 0\.01 for"):
        read_reflectance(write_scene(tmp_path / "a.tif", FOREST * 100, dtype="float32"))


def test_read_zero_border_does_not_hide_missing_offset(tmp_path):
    scene = np.pad(FOREST + 0.1, ((0, 0), (30, 0), (0, 0)))
    with pytest.raises(InputError, match=r"--offset -0\.1"):
        read_reflectance(write_scene(tmp_path / "a.tif", scene))


def test_read_offset_option_confirms_bright_scene_but_scale_option_does_not(tmp_path):
    path = write_scene(tmp_path / "a.tif", FOREST + 0.1)
    np.testing.assert_allclose(read_reflectance(path, offset=0), FOREST + 0.1, atol=1e-4)
    with pytest.raises(InputError, match="--offset"):
        read_reflectance(path, scale=1e-4)


def test_read_offset_option_does_not_confirm_scale(tmp_path):
    with pytest.raises(InputError, match="--scale"):
        read_reflectance(write_scene(tmp_path / "a.tif", FOREST * 6.5535), offset=0)


@pytest.mark.parametrize(("file_units", "options"), [((1e-4, -0.1), {}), (None, {"offset": -0.1})])
def test_read_offset_applied_twice_raises(file_units, options, tmp_path):
    numbers = (FOREST * 1e4).transpose(2, 0, 1).astype("uint16")
    with pytest.raises(InputError, match="Pass --offset 0 "):
        read_reflectance(write_numbers(tmp_path / "a.tif", numbers, RGBN, units=file_units), **options)


def test_read_slightly_negative_water_is_accepted(tmp_path):
    path = write_scene(tmp_path / "a.tif", WATER - 0.02, scale=1e-4, offset=-0.1)
    assert read_reflectance(path).min() == pytest.approx(WATER.min() - 0.02, abs=1e-4)


def test_read_scale_applied_twice_raises(tmp_path):
    path = write_numbers(
        tmp_path / "a.tif", FOREST.transpose(2, 0, 1).astype("float32"), RGBN, units=(1e-4, 0)
    )
    with pytest.raises(InputError, match="Pass --scale 1 for"):
        read_reflectance(path)


def test_read_8_bit_values_in_16_bit_file_raises(tmp_path):
    numbers = (TEXTURE * 110).clip(1, 255).transpose(2, 0, 1).astype("uint16")
    with pytest.raises(InputError, match=r"Pass --scale 0\.00392157 for"):
        read_reflectance(write_numbers(tmp_path / "a.tif", numbers, RGBN))


@pytest.mark.parametrize(
    ("stored_offset", "is_flagged", "advice"),
    [(0, False, "Pass --offset 0"), (-1000, True, "Pass --offset -0.1")],
)
def test_read_wrong_earth_search_offset_flag_raises(stored_offset, is_flagged, advice, tmp_path):
    write_band_files(tmp_path, FOREST, offset=stored_offset)
    properties = {"s2:processing_baseline": "05.09", "earthsearch:boa_offset_applied": is_flagged}
    item = write_stac_item(tmp_path, properties=properties, raster_band={"scale": 1e-4, "offset": -0.1})
    for path in (item, tmp_path):
        with pytest.raises(InputError, match=advice):
            read_reflectance(path)


def test_read_large_jp2_scene_is_checked_once_a_window_contradicts_units(tmp_path, monkeypatch):
    monkeypatch.setattr("satzoo.rasters.raster.MAX_SLOW_SAMPLE_PIXELS", 100)
    scene = np.concatenate([FOREST, GENUINE_SURFACES["desert"]])
    write_band_files(tmp_path, scene, ESA_SCENE_ID + "_{code}.jp2")
    assert read_reflectance(tmp_path, Window(0, 128, 128, 128), offset=-0.1).min() > 0
    with pytest.raises(InputError, match="Pass --offset 0"):
        read_reflectance(tmp_path, Window(0, 0, 128, 128), offset=-0.1)


def test_read_rewritten_file_is_checked_again(tmp_path):
    path = write_scene(tmp_path / "a.tif", FOREST)
    np.testing.assert_allclose(read_reflectance(path), FOREST, atol=1e-4)
    with pytest.raises(InputError, match="--offset"):
        read_reflectance(path, offset=-0.1)
    with pytest.raises(InputError, match="--offset"):
        read_reflectance(write_scene(path, FOREST + 0.1, compress="deflate"))


def test_data_info_bright_water_does_not_advise_offset(tmp_path):
    summary = satzoo.data_info(write_scene(tmp_path / "a.tif", make_surface((0.2, 0.33, 0.5, 0.13), 0.1)))
    assert summary["problems"] == []
    assert summary["notes"] == []


def test_read_generated_output_is_accepted(tmp_path):
    with (
        open_raster(write_scene(tmp_path / "a.tif", FOREST)) as raster,
        write_altered(raster, tmp_path / "b.tif", Provenance("brighten")) as writer,
    ):
        writer.write(raster.grid.full_window, range(4), FOREST + 0.1)
    np.testing.assert_allclose(read_reflectance(tmp_path / "b.tif"), FOREST + 0.1, atol=1e-4)


def test_read_unnamed_bands_need_not_be_reflectance(tmp_path):
    with open_raster(write_scene(tmp_path / "a.tif", FOREST * 10 - 1, None, "float32")) as raster:
        np.testing.assert_allclose(raster.read().reflectance, FOREST * 10 - 1, atol=1e-6)
