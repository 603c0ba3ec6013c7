import struct
import subprocess
import sys

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.windows import Window

from imagery import RGBN, make_reflectance, write_numbers, write_scene
from satzoo.rasters import ReadOptions, fit_stretch, normalize_band_name, open_raster, to_rgb
from satzoo.rasters.options import BandListMismatch
from satzoo.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SCENE = make_reflectance(30, 40)
VALID = np.random.default_rng(0).random((30, 40)) > 0.3


def read_pixels(path, **options):
    with open_raster(path, ReadOptions(**options)) as raster:
        return raster.read()


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("RED", "red"), ("b4", "red"), (" B04 ", "red"), ("B4, central wavelength 665 nm", "red"),
        ("B8", "nir"), ("Near-Infrared", "nir"), ("B8A", "nir08"), ("B11", "swir16"), ("B1", "coastal"),
        ("SR_B4", None), ("Band 4", None), ("B13", None), ("gray", None),
        ("", None), (None, None),
    ],
)  # fmt: skip
def test_normalize_band_name_accepts_spellings(label, name):
    assert normalize_band_name(label) == name


@pytest.mark.parametrize(("count", "swir16"), [(13, 11), (12, 10)])
def test_find_bands_12_or_13_unnamed_bands_use_sentinel2_order(count, swir16, tmp_path):
    path = write_scene(
        tmp_path / "a.tif", make_reflectance(4, 4, count), [f"Band {number}" for number in range(count)]
    )
    with open_raster(path) as raster:
        assert raster.find_bands([*RGBN, "B11"]) == (3, 2, 1, 7, swir16)


def test_find_bands_four_unnamed_bands_match_only_by_position(tmp_path):
    with open_raster(write_scene(tmp_path / "a.tif", SCENE, bands=None)) as raster:
        assert raster.find_bands([None] * 4) == (0, 1, 2, 3)
        with pytest.raises(InputError, match=r"4 unnamed band.*--bands red,green,blue,nir"):
            raster.find_bands(RGBN)
        with pytest.raises(InputError, match="3 unnamed bands are required"):
            raster.find_bands([None] * 3)


def test_band_names_duplicate_or_wrong_count_raises(tmp_path):
    path = write_scene(tmp_path / "a.tif", SCENE, bands=("red", "B4", "blue", "nir"))
    with open_raster(path) as raster, pytest.raises(InputError, match="several bands named red"):
        raster.find_bands(["red"])
    with pytest.raises(BandListMismatch, match=r"has 4 band.*names 3"):
        read_pixels(path, bands="red,green,blue")


def test_band_names_descriptions_override_color_interpretation(tmp_path):
    labels = ("B2", "B3", "B4", "B8")
    path = write_scene(tmp_path / "a.tif", SCENE, labels, "uint8", photometric="RGB", alpha="yes")
    with open_raster(path) as raster:
        assert raster.band_names == ("blue", "green", "red", "nir")


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_read_alpha_is_mask_unless_named_as_band(name, tmp_path):
    rgba = np.dstack([SCENE[..., :3], VALID * 0.5])
    write_options = {"photometric": "RGB", "alpha": "yes"} if name == "a.tif" else {}
    path = write_scene(tmp_path / name, rgba, None, "uint8", **write_options)
    for bands in (None, "red,green,blue", "red,green,blue,alpha"):
        assert read_pixels(path, bands=bands).reflectance.shape[-1] == 3
        assert (read_pixels(path, bands=bands).valid == VALID).all()
    assert read_pixels(path, bands=RGBN).reflectance.shape[-1] == 4
    assert read_pixels(path, bands=RGBN).valid.all()


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [
        ("uint16", 0),
        ("uint16", None),
        ("int16", -9999),
        ("float32", np.nan),
        ("float32", -3.4028235e38),
        ("float64", -1.7e308),
    ],
)
def test_read_invalid_pixels_are_zero(dtype, nodata, tmp_path):
    reflectance, valid = read_pixels(
        write_scene(tmp_path / "a.tif", SCENE, dtype=dtype, nodata=nodata, valid=VALID)
    )
    assert (valid == VALID).all()
    np.testing.assert_allclose(reflectance, SCENE * VALID[..., None], atol=1e-6)


def test_read_validity_depends_on_selected_bands(tmp_path):
    scene = SCENE.copy()
    scene[0, 0, 3], scene[0, 1, 0] = np.nan, np.inf
    with open_raster(write_scene(tmp_path / "a.tif", scene, dtype="float32")) as raster:
        assert raster.read(bands=[0, 1]).valid[0, :3].tolist() == [True, False, True]
        assert raster.read().valid[0, :3].tolist() == [False, False, True]


@pytest.fixture(scope="module")
def masked_raster(tmp_path_factory):
    with open_raster(write_scene(tmp_path_factory.mktemp("masked") / "a.tif", SCENE, valid=VALID)) as raster:
        yield raster


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.integers(0, 29),
    st.integers(0, 39),
    st.integers(1, 30),
    st.integers(1, 40),
    st.lists(st.integers(0, 3), min_size=1, max_size=5),
)
def test_read_window_equals_slice_of_scene(masked_raster, row, column, height, width, bands):
    window = Window(column, row, width, height).intersection(masked_raster.grid.full_window)
    reflectance, valid = masked_raster.read(window, bands)
    assert np.array_equal(reflectance, masked_raster.read().reflectance[window.toslices()][..., bands])
    assert np.array_equal(valid, VALID[window.toslices()])


def test_read_out_of_bounds_window_raises(masked_raster):
    with pytest.raises(ValueError, match="not inside"):
        masked_raster.read(Window(35, 0, 10, 10))


def test_read_options_override_scale_and_offset_separately(tmp_path):
    path = write_numbers(tmp_path / "a.tif", np.full((1, 2, 2), 20000, "uint16"), units=(1e-4, -0.1))
    assert read_pixels(path).reflectance == pytest.approx(1.9)
    assert read_pixels(path, offset=0).reflectance == pytest.approx(2.0)
    assert read_pixels(path, scale=1e-5).reflectance == pytest.approx(0.1)


@pytest.mark.parametrize("options", [{"offset": -1000}, {"offset": np.nan}, {"scale": 0}, {"scale": np.inf}])
def test_read_options_invalid_value_raises(options):
    with pytest.raises(InputError, match=r"--offset -0\.1|--scale .* positive"):
        ReadOptions(**options)


def test_read_options_equal_values_hash_equally():
    assert len({ReadOptions("red, green"), ReadOptions(["red", "green"])}) == 1


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        (SCENE * 1e4, "--scale"),
        (SCENE * 255, "--scale"),
        (np.where(VALID[..., None], SCENE, -9999), "--nodata"),
    ],
)
def test_read_floats_outside_reflectance_range_raises(values, advice, tmp_path):
    with pytest.raises(InputError, match=advice):
        read_pixels(write_scene(tmp_path / "a.tif", values, dtype="float32"))


def test_read_sun_glint_is_not_rejected_or_clipped(tmp_path):
    scene = SCENE.copy()
    scene[0, 0] = 30
    assert read_pixels(write_scene(tmp_path / "a.tif", scene, dtype="float32")).reflectance.max() == 30


@pytest.mark.parametrize("retained_fraction", [0.01, 0.5, 0.95])
@pytest.mark.parametrize(
    ("name", "write_options"),
    [
        ("a.tif", {}),
        ("a.tif", {"compress": "deflate", "tiled": True}),
        ("a.png", {}),
        ("a.jpg", {}),
        ("a.jp2", {}),
    ],
)
def test_read_truncated_file_raises(name, write_options, retained_fraction, tmp_path, capfd):
    path = write_scene(
        tmp_path / name, make_reflectance(300, 300, 3), None, "uint8", origin=None, **write_options
    )
    path.write_bytes(path.read_bytes()[: int(retained_fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        read_pixels(path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize(("content", "cause"), [(b"", "0 bytes"), (b"<html>404</html>", "GeoTIFF")])
def test_open_raster_empty_or_non_raster_file_raises(content, cause, tmp_path):
    (tmp_path / "a.tif").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        open_raster(tmp_path / "a.tif")


def test_open_raster_missing_file_or_non_scene_directory_raises(tmp_path):
    for path, cause in [(tmp_path / "a.tif", "no such file"), (tmp_path, "not one scene")]:
        with pytest.raises(InputError, match=cause):
            open_raster(path)


def create_tiff_header(height, width):
    tags = {256: width, 257: height, 258: 8, 259: 8, 262: 1, 273: 8, 277: 1, 278: height, 279: 16}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("size", [2_000_000_000, 150_000, 60_000])
def test_read_oversized_header_raises(size, tmp_path):
    (tmp_path / "a.tif").write_bytes(create_tiff_header(size, size))
    with (
        pytest.raises(InputError, match=r"a\.tif"),
        open_raster(tmp_path / "a.tif") as raster,
    ):
        raster.read(Window(0, 0, 256, 256))


@pytest.mark.parametrize("write_options", [{}, {"tiled": True}])
def test_open_raster_header_with_missing_blocks_raises(write_options, tmp_path):
    path = write_scene(tmp_path / "a.tif", make_reflectance(300, 40), compress="deflate", **write_options)
    height_entries = [struct.pack("<HHIH", 257, 3, 1, rows) for rows in (300, 60_000)]
    path.write_bytes(path.read_bytes().replace(*height_entries))
    with pytest.raises(InputError, match="truncated"):
        open_raster(path)


@pytest.mark.parametrize(
    "write_options",
    [
        {"sparse_ok": True},
        {"sparse_ok": True, "tiled": True, "bigtiff": "yes", "endianness": "big"},
        {"blockysize": 2500, "compress": "deflate"},
        {"blockysize": 2500, "compress": "deflate", "interleave": "band"},
    ],
)
def test_read_sparse_or_single_strip_file_succeeds(write_options, tmp_path):
    numbers = np.zeros((2, 2500, 20), "uint8")
    numbers[:, :10] = 7
    with open_raster(write_numbers(tmp_path / "a.tif", numbers, **write_options)) as raster:
        assert np.array_equal(raster.read_digital_numbers(), numbers)


def test_open_raster_palette_or_complex_image_raises(tmp_path):
    with rasterio.open(write_numbers(tmp_path / "a.tif", np.ones((1, 4, 4), "uint8")), "r+") as dataset:
        dataset.write_colormap(1, {0: (0, 0, 0), 1: (255, 0, 0)})
    with pytest.raises(InputError, match="palette"):
        open_raster(tmp_path / "a.tif")
    with pytest.raises(InputError, match="complex"):
        open_raster(write_numbers(tmp_path / "b.tif", np.ones((1, 4, 4), "complex64")))


def test_to_rgb_shared_stretch_preserves_brightness_and_band_order():
    stretch = fit_stretch([SCENE, SCENE * 2, SCENE * 0], RGBN)
    assert stretch == fit_stretch([SCENE, SCENE * 2], RGBN)
    assert to_rgb(SCENE, RGBN, stretch).mean() < to_rgb(SCENE * 2, RGBN, stretch).mean() - 30
    assert np.array_equal(to_rgb(SCENE[..., ::-1], RGBN[::-1]), to_rgb(SCENE, RGBN))
    assert to_rgb(np.zeros((2, 2, 1)), [None]).tolist() == np.zeros((2, 2, 3)).tolist()


def test_data_info_import_loads_no_heavy_library():
    heavy_modules = {"tensorflow", "pydantic", "sklearn"}
    code = f"import sys, satzoo.workflows.data_info; print({heavy_modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
