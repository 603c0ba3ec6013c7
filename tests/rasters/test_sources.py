import json
import shutil

import numpy as np
import pytest
import rasterio
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from imagery import CRS, RGBN, make_reflectance, write_numbers, write_scene
from providers import (
    ESA_SCENE_ID,
    RGBN_BAND_CODES,
    SCENE_WRITERS,
    make_sentinel2_bands,
    to_sentinel2_numbers,
    write_band_files,
    write_product_xml,
    write_safe,
    write_stac_item,
    write_vrt,
    zip_product,
)
from satzoo.rasters import Grid, Provenance, ReadOptions, open_raster, write_altered
from satzoo.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SCENE = make_reflectance(40, 50)
GRID = Grid(40, 50, rasterio.CRS.from_string(CRS), rasterio.Affine(10, 0, 500_000, 0, -10, 5_200_000))
ESA_FILE_PATTERN = ESA_SCENE_ID + "_{code}_10m.jp2"


def assert_reflectance(path, expected=SCENE, **options):
    with open_raster(path, ReadOptions(**options)) as raster:
        np.testing.assert_allclose(
            raster.read(bands=raster.find_bands(RGBN)).reflectance, expected, atol=1e-6
        )


@pytest.mark.parametrize("layout", SCENE_WRITERS)
def test_open_raster_any_layout_reads_and_writes_same_reflectance(layout, tmp_path):
    path, options = SCENE_WRITERS[layout](tmp_path, SCENE)
    with open_raster(path, options) as raster:
        bands = raster.find_bands(RGBN)
        reflectance, valid = raster.read(bands=bands)
        with write_altered(raster, tmp_path / "out.tif", Provenance("test")) as writer:
            writer.write(raster.grid.full_window, bands, reflectance + 0.05)
    assert raster.grid == GRID
    assert valid.all()
    assert reflectance.dtype == np.float32
    assert reflectance.flags.c_contiguous
    np.testing.assert_allclose(reflectance, SCENE, atol=1e-6)
    assert_reflectance(tmp_path / "out.tif", SCENE + 0.05)


@pytest.mark.parametrize(("name", "tolerance"), [("a.png", 0.002), ("a.PNG", 0.002), ("a.jpg", 0.08)])
def test_open_raster_photograph_is_rgb_from_0_to_1(name, tolerance, tmp_path):
    path = write_scene(tmp_path / name, SCENE[..., :3], bands=None, dtype="uint8", origin=None)
    with open_raster(path) as raster:
        assert raster.band_names == RGBN[:3]
        assert not raster.grid.georeferenced
        np.testing.assert_allclose(raster.read().reflectance, SCENE[..., :3], atol=tolerance)


def test_open_raster_wrong_extension_uses_content(tmp_path):
    assert_reflectance(write_scene(tmp_path / "a.tif", SCENE).rename(tmp_path / "a.png"))


@pytest.fixture
def safe(tmp_path):
    return write_safe(tmp_path, SCENE, suffix=".tif")


@pytest.mark.parametrize(("band", "code", "factor"), [("swir16", "B11", 2), ("coastal", "B01", 6)])
def test_read_coarse_band_repeats_pixels_in_any_window(safe, band, code, factor):
    expected = make_sentinel2_bands(SCENE)[code][::factor, ::factor].repeat(factor, 0).repeat(factor, 1)
    with open_raster(safe) as raster:
        assert len(raster.band_names) == 12
        assert raster.cloud_cover == 12.5
        reflectance = raster.read(Window(7, 5, 43, 35), raster.find_bands([band])).reflectance
    np.testing.assert_allclose(reflectance[..., 0], expected[5:40, 7:50], atol=1e-6)


def test_open_product_by_xml_band_directory_or_new_name_succeeds(safe):
    assert_reflectance(safe / "MTD_MSIL2A.xml")
    assert_reflectance(next(safe.rglob("R10m")))
    with open_raster(next(safe.rglob("*B04_10m.tif"))) as raster:
        assert (raster.band_names, raster.offsets, raster.nodata) == (("red",), (-0.1,), 0)
    assert_reflectance(safe.rename(safe.with_name("my scene")))


@pytest.mark.parametrize("package", [lambda safe: safe, zip_product])
def test_open_product_missing_finest_band_file_raises(safe, package):
    next(safe.rglob("*B04_10m.tif")).unlink()
    path = package(safe)
    with pytest.raises(InputError, match=r"band red is missing \(.*B04_10m\)"):
        open_raster(path)
    with open_raster(path, ReadOptions("B8,B2")) as raster:
        np.testing.assert_allclose(raster.read().reflectance, SCENE[..., [3, 2]], atol=1e-6)


def test_open_product_offsets_use_zero_based_band_id_and_zero_is_nodata(tmp_path):
    scene = SCENE.copy()
    scene[3, 4] = 0
    write_band_files(tmp_path, scene, ESA_FILE_PATTERN)
    images = [f"{ESA_SCENE_ID}_{code}_10m" for code in RGBN_BAND_CODES]
    write_product_xml(tmp_path, images, offsets=[-100 * band_id for band_id in range(13)])
    with open_raster(tmp_path) as raster:
        assert raster.band_names == ("blue", "green", "red", "nir")
        assert raster.offsets == pytest.approx((-0.01, -0.02, -0.03, -0.07))
        assert np.argwhere(~raster.read().valid).tolist() == [[3, 4]]


def test_open_band_files_with_other_products_xml_requires_offset(tmp_path):
    write_band_files(tmp_path, SCENE, ESA_FILE_PATTERN, offset=-1000)
    write_product_xml(tmp_path, [f"T01AAA_20200101T000000_{code}" for code in RGBN_BAND_CODES])
    with pytest.raises(InputError, match=r"does not list.*--offset"):
        open_raster(tmp_path)
    assert_reflectance(tmp_path, offset=-0.1)


@pytest.mark.parametrize(
    ("images", "offsets", "cause"),
    [
        (["../../B04"], None, "outside the product"),
        ([], None, "does not list the bands"),
        (["B04"], [], "offsets are missing"),
        (["B04"], ["many"] * 13, "missing or invalid"),
    ],
)
def test_open_product_invalid_xml_raises(images, offsets, cause, tmp_path):
    write_product_xml(tmp_path / "a.SAFE", images, offsets=offsets)
    with pytest.raises(InputError, match=cause):
        open_raster(tmp_path / "a.SAFE")


def test_open_product_corrupt_or_missing_xml_raises(safe):
    archive = shutil.make_archive(safe.parent / "a", "zip", safe.parent, safe.name)
    for corrupt_path in (safe.parent / archive, safe / "MTD_MSIL2A.xml"):
        corrupt_path.write_bytes(corrupt_path.read_bytes()[:500])
        with pytest.raises(InputError, match="truncated"):
            open_raster(corrupt_path)
    (safe / "MTD_MSIL2A.xml").unlink()
    with pytest.raises(InputError, match="has no MTD_MSIL2A"):
        open_raster(safe)


def test_open_esa_band_files_without_metadata_require_offset(tmp_path):
    write_band_files(tmp_path, SCENE, ESA_FILE_PATTERN)
    for path in (tmp_path, tmp_path / ESA_FILE_PATTERN.format(code="B04")):
        with pytest.raises(InputError, match="--offset"):
            open_raster(path)
    assert_reflectance(tmp_path, offset=0)


def test_open_band_files_bands_option_reorders_without_renaming(tmp_path):
    write_band_files(tmp_path, SCENE)
    with open_raster(tmp_path, ReadOptions(RGBN)) as raster:
        np.testing.assert_allclose(raster.read().reflectance, SCENE, atol=1e-6)
    (tmp_path / "B04.tif").unlink()
    with pytest.raises(InputError, match="no file for band 'red'"):
        open_raster(tmp_path, ReadOptions(RGBN))
    with pytest.raises(InputError, match="no band named red"):
        assert_reflectance(tmp_path)


@pytest.mark.parametrize(
    ("numbers", "write_options", "cause"),
    [
        (to_sentinel2_numbers(SCENE[..., 0]), {"origin": (500_010, 5_200_000)}, "same footprint"),
        (to_sentinel2_numbers(SCENE[..., 0]), {"crs": "EPSG:32632"}, "same footprint"),
        (to_sentinel2_numbers(SCENE[:30, :, 0]), {}, "same footprint"),
        (to_sentinel2_numbers(SCENE[..., 0]).astype("float32"), {}, "one data type"),
        (to_sentinel2_numbers(SCENE[..., 0]).repeat(2, 0), {}, "named like a single band"),
    ],
)
def test_open_band_files_incompatible_file_raises(numbers, write_options, cause, tmp_path):
    write_band_files(tmp_path, SCENE)
    write_numbers(tmp_path / "B04.tif", numbers, **write_options)
    with pytest.raises(InputError, match=cause):
        open_raster(tmp_path)


@pytest.mark.parametrize(
    ("properties", "raster_band", "offset"),
    [
        ({}, {"scale": 1e-4, "offset": -0.1}, -1000),
        ({"earthsearch:boa_offset_applied": True}, {"scale": 1e-4, "offset": -0.1}, 0),
        ({"s2:processing_baseline": "04.00"}, None, -1000),
        ({"s2:processing_baseline": "03.01"}, None, 0),
        ({"sentinel:product_id": "S2A_MSIL2A_20190524T092031_N0500_R093"}, None, -1000),
    ],
)
def test_open_stac_item_or_its_directory_applies_offset(properties, raster_band, offset, tmp_path):
    write_band_files(tmp_path, SCENE, offset=offset)
    (tmp_path / "tileinfo_metadata.json").write_text("{}")
    assert_reflectance(write_stac_item(tmp_path, properties=properties, raster_band=raster_band))
    assert_reflectance(tmp_path)


@pytest.mark.parametrize("pattern", ["{code}.tif", "{name}.tif"])
def test_open_stac_item_remote_hrefs_use_local_downloads(pattern, tmp_path):
    item = write_stac_item(tmp_path, "https://example.invalid/scene/{code}.tif?signature=a/b")
    with pytest.raises(InputError, match="follows no links"):
        open_raster(item)
    write_band_files(tmp_path, SCENE, pattern)
    assert_reflectance(item)


def test_open_earth_search_jp2_assets_keep_offset(tmp_path):
    write_band_files(tmp_path, SCENE, ESA_FILE_PATTERN, offset=-1000)
    write_options = {
        "properties": {"earthsearch:boa_offset_applied": True},
        "raster_band": {"scale": 1e-4, "offset": -0.1},
    }
    jp2_assets = json.loads(write_stac_item(tmp_path, "{code}.jp2", **write_options).read_text())["assets"]
    item = json.loads(write_stac_item(tmp_path, **write_options).read_text())
    item["assets"] |= {f"{key}-jp2": asset for key, asset in jp2_assets.items()}
    (tmp_path / "item.json").write_text(json.dumps(item))
    assert_reflectance(tmp_path)


def test_open_stac_item_missing_asset_raises(tmp_path):
    write_band_files(tmp_path, SCENE).joinpath("B08.tif").unlink()
    with pytest.raises(InputError, match=r"B08\.tif, which is missing"):
        open_raster(write_stac_item(tmp_path))


def test_open_stac_item_single_image_uses_item_band_names(tmp_path):
    write_scene(tmp_path / "naip.tif", SCENE, None, "uint8", photometric="RGB", alpha="yes")
    asset = {"href": "naip.tif", "bands": [{"name": "x", "eo:common_name": name} for name in RGBN]}
    item = json.dumps({"properties": {"eo:cloud_cover": 3}, "assets": {"image": asset}})
    (tmp_path / "item.json").write_text(item, encoding="utf-8-sig")
    with open_raster(tmp_path / "item.json") as raster:
        assert (raster.band_names, raster.cloud_cover) == (RGBN, 3)


@pytest.mark.parametrize("text", ["", "[1]", "{}", '{"properties": {}, "assets": {"red": 3}}', "[" * 9999])
def test_open_raster_non_stac_json_raises(text, tmp_path):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match="not a STAC item"):
        open_raster(tmp_path / "a.json")


def test_open_warped_vrt_succeeds(tmp_path):
    with rasterio.open(write_scene(tmp_path / "a.tif", SCENE)) as scene, WarpedVRT(scene) as warped:
        rasterio.shutil.copy(warped, tmp_path / "a.vrt", driver="VRT")
    assert_reflectance(tmp_path / "a.vrt", bands=RGBN)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("/vsimem/a.tif", "not a local file"),
        ("GTIFF_DIR:1:a.tif", "not a local file"),
        ("missing.tif", "which is missing"),
        ("notes.txt", "notes.txt"),
        ("a.vrt", "itself"),
    ],
)
def test_open_vrt_invalid_source_raises(source, cause, tmp_path):
    (tmp_path / "notes.txt").write_text("1 2 3")
    with pytest.raises(InputError, match=cause):
        open_raster(write_vrt(tmp_path / "a.vrt", [source], 4, 4))


@pytest.mark.parametrize(
    "band",
    [
        '<VRTRasterBand subClass="VRTRawRasterBand"/>',
        '<VRTRasterBand SUBCLASS="VRTDerivedRasterBand"/>',
        '<VRTRasterBand><SimpleSource SourceFilename="notes.txt"/></VRTRasterBand>',
    ],
)
def test_open_vrt_raw_or_derived_band_raises(band, tmp_path):
    (tmp_path / "a.vrt").write_text(f'<VRTDataset rasterXSize="4" rasterYSize="4">{band}</VRTDataset>')
    with pytest.raises(InputError, match="stack, mosaic or warp"):
        open_raster(tmp_path / "a.vrt")


def test_open_raster_vrt_sidecar_with_nonlocal_source_raises(tmp_path):
    write_vrt(tmp_path / "a.tif.msk", ["/vsimem/a.tif"], 40, 50)
    with pytest.raises(InputError, match="not a local file"):
        open_raster(write_scene(tmp_path / "a.tif", SCENE))
