import resource
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.windows import Window

from imagery import RGBN, make_reflectance, write_scene
from providers import RGBN_BAND_CODES, write_band_files, write_safe, write_vrt
from satzoo.rasters import (
    Grid,
    Provenance,
    ReadOptions,
    open_raster,
    require_distinct_paths,
    tile_windows,
    write_altered,
    write_altered_with_mask,
    write_copy,
    write_single_band,
)
from satzoo.rasters.units import Units, to_digital_numbers, to_reflectance
from satzoo.utils.errors import InputError

SCENE = make_reflectance(270, 300)
VALID, REGION = np.random.default_rng(0).random((2, 270, 300)) > 0.3
GCPS = [GroundControlPoint(row, col, 10.0 * col, -10.0 * row, 0) for row, col in [(0, 0), (0, 99), (99, 0)]]
RGBA = np.dstack([SCENE[..., :3], VALID * 0.5])
BGRA_COLORS = ("blue", "green", "red", "alpha")
XMP_SOURCE_TYPE = ".//{http://iptc.org/std/Iptc4xmpExt/2008-02-29/}DigitalSourceType"


def alter_scene(source, output, transform=lambda x: x + 0.2, region=None, options=None, overwrite=False):
    """Write `source` with `transform` applied to bands 2 and 0, and return `output`."""
    bands, provenance = (2, 0), Provenance("snow", 7, region is not None)
    with (
        open_raster(source, ReadOptions(**options or {})) as raster,
        write_altered(raster, output, provenance, overwrite=overwrite) as writer,
    ):
        for window in tile_windows(raster.height, raster.width, 256):
            where = None if region is None else region[window.toslices()]
            writer.write(window, bands, transform(raster.read(window, bands).reflectance), where)
    return output


def describe_dataset(dataset):
    names = "shape crs transform dtypes descriptions colorinterp scales offsets nodata mask_flag_enums"
    points = [(point.row, point.col, point.x, point.y) for point in dataset.gcps[0]]
    return {name: str(getattr(dataset, name)) for name in names.split()}, points, dataset.gcps[1]


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@contextmanager
def limit_file_size(byte_count):
    """Make writes beyond `byte_count` fail, as on a full disk."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


@pytest.fixture
def source(tmp_path):
    return write_scene(tmp_path / "a.tif", SCENE)


@pytest.fixture
def rgb_source(tmp_path):
    return write_scene(tmp_path / "a.tif", SCENE[:20, :20, :3])


@pytest.mark.parametrize(
    ("name", "scene", "options"),
    [
        ("a.tif", SCENE, {"nodata": 0, "scale": 1e-4, "offset": -0.1, "valid": VALID}),
        ("a.tif", SCENE, {"dtype": "float32", "nodata": np.nan, "valid": VALID, "origin": None}),
        ("a.tif", SCENE, {"dtype": "uint8", "bands": ("B4", "x", None, "nir"), "valid": VALID}),
        ("a.tif", SCENE, {"dtype": "int16", "nodata": -1, "valid": VALID, "gcps": GCPS}),
        ("a.tif", RGBA, {"bands": None, "scale": 1e-4, "color_interpretations": BGRA_COLORS}),
        ("a.png", RGBA, {"dtype": "uint8", "bands": None, "origin": None}),
        ("a.png", SCENE[..., :3], {"nodata": 0, "valid": VALID, "scale": 5e-5}),
    ],
)
def test_write_altered_preserves_metadata_and_other_pixels(name, scene, options, tmp_path):
    source = write_scene(tmp_path / name, scene, tags={"SENSOR": "MSI"}, **options)
    output = alter_scene(source, tmp_path / "out" / name, region=REGION)
    with rasterio.open(source) as before, rasterio.open(output) as after:
        assert describe_dataset(after) == describe_dataset(before)
        assert after.tags()["SENSOR"] == "MSI"
        unchanged = np.ones((before.count, 270, 300), bool)
        unchanged[[2, 0]] = ~(VALID & REGION)
        assert after.read()[unchanged].tobytes() == before.read()[unchanged].tobytes()
    with open_raster(output) as raster:
        reflectance, valid = raster.read(bands=[0, 2])
    np.testing.assert_array_equal(valid, VALID)
    expected = SCENE[VALID & REGION][:, [0, 2]] + 0.2
    np.testing.assert_allclose(reflectance[VALID & REGION], expected, atol=min(raster.scales[0], 0.004))
    needs_sidecar = name == "a.png" and "scale" in options
    assert len(list_names(output.parent)) == 1 + needs_sidecar


@pytest.mark.parametrize("name", ["out.tif", "out.png"])
@pytest.mark.parametrize(("region", "prefix"), [(None, "/trained"), (REGION, "/compositeWithTrained")])
def test_provenance_is_stored_in_tags_and_xmp_of_file(name, region, prefix, tmp_path):
    source = write_scene(tmp_path / "a.tif", SCENE[..., :3], dtype="uint8", photometric="RGB")
    path = alter_scene(source, tmp_path / name, region=region).rename(tmp_path / f"without sidecar {name}")
    with rasterio.open(path) as dataset:
        tags = dataset.tags()
    assert tags["SATZOO_TOOL"].startswith("satzoo 0.")
    assert (tags["SATZOO_MODEL"], tags["SATZOO_SEED"]) == ("snow", "7")
    assert tags["DIGITAL_SOURCE_TYPE"].endswith(f"{prefix}AlgorithmicMedia")
    with Image.open(path) as image:
        xmp = ElementTree.fromstring(image.info["xmp"])
    assert xmp.findtext(XMP_SOURCE_TYPE) == tags["DIGITAL_SOURCE_TYPE"]


def test_write_altered_with_band_option_replaces_color_interpretation(tmp_path):
    source = write_scene(tmp_path / "a.tif", SCENE, None, "uint8", photometric="RGB", alpha="yes")
    output = alter_scene(source, tmp_path / "out.tif", options={"bands": "blue,green,red,nir"})
    with open_raster(output) as raster:
        assert raster.band_names == ("blue", "green", "red", "nir")


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from(["uint8", "int16", "uint16", "int32", "uint64", "float32"]),
    st.sampled_from([1 / 255, 1e-4, 2.75e-5]),
    st.sampled_from([0, -0.1]),
    st.sampled_from([0, 100, 255]),
    st.lists(st.floats(-8, 8, width=32), max_size=20),
)
def test_to_digital_numbers_rounds_clips_and_avoids_nodata(dtype, scale, offset, nodata, values):
    dtype, units = np.dtype(dtype), Units(scale, offset, "file")
    reflectance = np.array([*values, nodata * scale + offset], "float32")
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    expected = ((reflectance.astype(float) - offset) / scale).clip(limits.min, limits.max)
    assert np.abs(to_digital_numbers(reflectance, units, dtype, None) - expected).max() <= 0.51
    numbers = to_digital_numbers(reflectance, units, dtype, nodata)
    assert np.abs(numbers - expected).max() <= 1.01
    assert nodata not in numbers


@pytest.mark.parametrize(("scale", "offset"), [(1e-4, 0), (1e-4, -0.1), (2.75e-5, -0.2)])
def test_every_uint16_value_round_trips_through_reflectance(scale, offset):
    numbers, units = np.arange(65536, dtype="uint16").reshape(1, 256, 256), Units(scale, offset, "file")
    reflectance = to_reflectance(numbers, [units], np.ones((256, 256), bool))
    np.testing.assert_array_equal(
        to_digital_numbers(reflectance[..., 0], units, numbers.dtype, None), numbers[0]
    )


@pytest.mark.parametrize(
    ("dtype", "nodata", "value"),
    [("uint16", 0, -1), ("uint8", 255, 2), ("float32", 0, 0), ("float32", -9999, -9999)],
)
def test_altered_pixel_equal_to_nodata_remains_valid_in_gdal(dtype, nodata, value, tmp_path):
    source = write_scene(tmp_path / "a.tif", SCENE[:9, :9], dtype=dtype, nodata=nodata)
    with rasterio.open(alter_scene(source, tmp_path / "out.tif", lambda x: np.full_like(x, value))) as output:
        assert output.read_masks().all()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.tif", "is the input"),
        ("directory.tif/../a.tif", "is the input"),
        ("link.tif", "is the input"),
        ("out.jpg", "lossy"),
        ("out", "GeoTIFF and PNG only"),
        ("out.png", "PNG cannot store 4 uint16"),
        ("directory.tif", "is a directory"),
        ("notes/out.tif", "cannot be written"),
    ],
)
def test_invalid_output_path_raises_before_processing(source, name, cause, tmp_path):
    (tmp_path / "link.tif").symlink_to(source)
    (tmp_path / "directory.tif").mkdir()
    (tmp_path / "notes").touch()
    original = source.read_bytes()
    with pytest.raises(InputError, match=cause):
        alter_scene(source, tmp_path / name, lambda _: pytest.fail("processing started"), overwrite=True)
    assert source.read_bytes() == original
    assert len(list_names(tmp_path)) == 4


def test_output_inside_input_raises(tmp_path):
    directory = write_band_files(tmp_path / "bands", SCENE)
    vrt = write_vrt(tmp_path / "a.vrt", [f"bands/{code}.tif" for code in RGBN_BAND_CODES], 270, 300)
    with pytest.raises(InputError, match="inside the input"):
        alter_scene(directory, directory / "out.tif")
    with pytest.raises(InputError, match="a part of it"):
        alter_scene(vrt, directory / "B04.tif", overwrite=True)


def test_require_distinct_paths_with_equivalent_paths_raises(tmp_path):
    require_distinct_paths(tmp_path / "a.tif", tmp_path / "b.tif", None, None)
    with pytest.raises(InputError, match=r"a\.tif is given twice"):
        require_distinct_paths(tmp_path / "a.tif", tmp_path / "b/../a.tif")


def test_existing_output_is_replaced_only_by_successful_overwrite(source, tmp_path):
    output = tmp_path / "out.tif"
    output.write_text("old")
    with pytest.raises(InputError, match="--overwrite"):
        alter_scene(source, output)
    with pytest.raises(InputError, match="NaN"):
        alter_scene(source, output, lambda x: x * np.nan, overwrite=True)
    assert output.read_text() == "old"
    alter_scene(source, output, overwrite=True)
    assert output.read_bytes().startswith(b"II")
    assert list_names(tmp_path) == ["a.tif", "out.tif"]


def test_overwrite_replaces_or_deletes_own_sidecar(rgb_source, tmp_path):
    output = alter_scene(rgb_source, tmp_path / "out.png")
    alter_scene(rgb_source, output, overwrite=True)
    assert list_names(tmp_path) == ["a.tif", "out.png", "out.png.aux.xml"]
    with write_single_band(Grid(4, 4), output, bool, overwrite=True):
        pass
    assert list_names(tmp_path) == ["a.tif", "out.png"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("out.tif.aux.xml", "<PAMDataset><SRS>EPSG:4326</SRS></PAMDataset>"),
        ("out.tif.aux.xml", "not XML"),
        ("out.png.aux.xml", "<PAMDataset/>"),
        ("out.tif.ovr", "overviews"),
        ("out.tif.msk", "mask"),
    ],
)
def test_overwrite_with_conflicting_user_sidecar_raises(name, content, rgb_source, tmp_path):
    output = tmp_path / name[:7]
    output.write_text("old")
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name} would override"):
        alter_scene(rgb_source, output, overwrite=True)
    assert output.read_text() == "old"
    assert (tmp_path / name).read_text() == content


def test_overwrite_with_edited_own_sidecar_raises(rgb_source, tmp_path):
    output = alter_scene(rgb_source, tmp_path / "out.png")
    sidecar = Path(f"{output}.aux.xml")
    sidecar.write_text(sidecar.read_text().replace("</PAMDataset>", "<Note/></PAMDataset>"))
    with pytest.raises(InputError, match="would override"):
        alter_scene(rgb_source, output, overwrite=True)


def test_overwrite_keeps_harmless_user_sidecar(rgb_source, tmp_path):
    output, sidecar = alter_scene(rgb_source, tmp_path / "out.tif"), tmp_path / "out.tif.aux.xml"
    content = '<PAMDataset><Metadata><MDI key="NOTE">checked</MDI></Metadata></PAMDataset>'
    sidecar.write_text(content)
    alter_scene(rgb_source, output, overwrite=True)
    assert sidecar.read_text() == content


@pytest.mark.parametrize("contested_name", ["out.png", "mask.png"])
def test_concurrent_writer_of_either_output_leaves_only_its_files(contested_name, rgb_source, tmp_path):
    paths = tmp_path / "out.png", tmp_path / "mask.png"
    with (
        open_raster(rgb_source) as raster,
        pytest.raises(InputError, match=f"{contested_name} exists"),
        write_altered_with_mask(raster, *paths, Provenance("second"), False) as (writer, _),
    ):
        writer.copy(raster.grid.full_window)
        alter_scene(rgb_source, tmp_path / contested_name)
    assert list_names(tmp_path) == ["a.tif", contested_name, f"{contested_name}.aux.xml"]
    with open_raster(tmp_path / contested_name) as output:
        assert output.tags["SATZOO_MODEL"] == "snow"


def test_output_with_unwritten_windows_is_not_published(source, tmp_path):
    with (
        open_raster(source) as raster,
        pytest.raises(ValueError, match="written once"),
        write_altered_with_mask(
            raster, tmp_path / "out.tif", tmp_path / "mask.tif", Provenance("snow"), False
        ),
    ):
        pass
    assert list_names(tmp_path) == ["a.tif"]


@pytest.mark.parametrize(("name", "valid"), [("out.tif", None), ("out.tif", VALID), ("out.png", None)])
@pytest.mark.parametrize("available_fraction", [0.001, 0.5, 0.999])
def test_full_disk_leaves_no_output(name, valid, available_fraction, tmp_path):
    source = write_scene(tmp_path / "a.tif", SCENE[..., :3], valid=valid)
    size = alter_scene(source, tmp_path / "reference" / name).stat().st_size
    with pytest.raises(InputError, match="disk may be full"), limit_file_size(int(available_fraction * size)):
        alter_scene(source, tmp_path / "full" / name)
    assert list_names(tmp_path / "full") == []


def test_write_copy_of_product_declares_names_and_units(tmp_path):
    window = Window(3, 5, 20, 10)
    with open_raster(write_safe(tmp_path, SCENE[:24, :24], suffix=".tif")) as product:
        bands = product.find_bands(RGBN)
        write_copy(product, window, bands, tmp_path / "tile.tif")
        with open_raster(tmp_path / "tile.tif") as tile:
            assert (tile.band_names, tile.nodata, tile.offsets) == (RGBN, 0, (-0.1,) * 4)
            assert tile.grid == product.grid.crop(window)
            np.testing.assert_array_equal(
                tile.read_digital_numbers(), product.read_digital_numbers(window, bands)
            )


def test_write_copy_preserves_mask_control_points_and_provenance(tmp_path):
    source = alter_scene(
        write_scene(tmp_path / "a.tif", SCENE, valid=VALID, gcps=GCPS), tmp_path / "fake.tif"
    )
    with open_raster(source) as raster:
        write_copy(raster, Window(3, 5, 20, 10), None, tmp_path / "tile.tif")
    with open_raster(tmp_path / "tile.tif") as tile:
        np.testing.assert_array_equal(tile.read().valid, VALID[5:15, 3:23])
        assert tile.grid.gcps[1][:4] == (-5, 96, 990, 0)
        assert tile.tags["SATZOO_MODEL"] == "snow"
    assert b"<Iptc4xmpExt:DigitalSourceType>" in (tmp_path / "tile.tif").read_bytes()
