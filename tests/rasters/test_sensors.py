import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio

from imagery import RGBN, make_reflectance, write_numbers, write_scene
from providers import LANDSAT_RGBN_NUMBERS, RGBN_BAND_CODES, make_sentinel2_bands, write_landsat_product
from satzoo.rasters import Provenance, ReadOptions, open_raster, write_altered
from satzoo.rasters.formats.stac import StacItem
from satzoo.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SCENE = make_reflectance(24, 32)
RED, GREEN, BLUE, NIR = np.moveaxis(SCENE, -1, 0)
THERMAL = np.full_like(RED, 290)
OLI_BANDS = [
    BLUE,
    BLUE,
    GREEN,
    RED,
    NIR,
    NIR * 0.7,
    NIR * 0.4,
    (RED + GREEN) / 2,
    BLUE / 50,
    THERMAL,
    THERMAL,
]
TM_BANDS = [BLUE, GREEN, RED, NIR, NIR * 0.7, THERMAL, NIR * 0.4]
SUPERDOVE_BANDS = [BLUE, BLUE, GREEN * 0.9, GREEN, RED * 1.1, RED, RED * 1.5, NIR]
SENTINEL2_BANDS = make_sentinel2_bands(SCENE)
LANDSAT_UNITS = {"scale": 2.75e-5, "offset": -0.2}
PLANET_PREFIX = "20230705_162822_14_2480_3B"
BROWSER_PREFIX = "2024-06-01-00_00_2024-06-01-23_59"


def assert_reads_scene(path, tolerance=1e-4, expected=SCENE, **options):
    with open_raster(path, ReadOptions(**options)) as raster:
        np.testing.assert_allclose(
            raster.read(bands=raster.find_bands(RGBN)).reflectance, expected, atol=tolerance
        )


def assert_output_reads_back(path, output_path):
    """The output has neither the name nor the spectrum of the input, and must keep its band names."""
    with open_raster(path) as raster, write_altered(raster, output_path, Provenance("snow")) as writer:
        writer.write(raster.grid.full_window, raster.find_bands(RGBN), SCENE + 0.35)
    assert_reads_scene(output_path, 0.003, SCENE + 0.35)


def encode_bands(bands, scale=1e-4, offset=0.0, dtype="uint16"):
    return np.rint((np.stack(bands) - offset) / scale).astype(dtype)


def create_labels(numbers, prefix="B"):
    return [f"{prefix}{number}" for number in numbers]


@pytest.mark.parametrize(
    ("mission", "level", "mtl_format"),
    [("LC08", 2, "txt"), ("LC09", 1, "json"), ("LE07", 2, None), ("LE07", 1, "xml"), ("LT05", 1, "txt")],
)
def test_open_landsat_directory_reads_reflectance(mission, level, mtl_format, tmp_path):
    write_landsat_product(tmp_path / "scene", SCENE, mission, level, mtl_format)
    assert_reads_scene(tmp_path / "scene", 1e-4 if level == 2 or mission == "LC09" else 0.002)
    with open_raster(tmp_path / "scene") as raster:
        assert raster.band_names == ("blue", "green", "red", "nir")
        assert raster.nodata == 0
        assert raster.cloud_cover == (6.25 if mtl_format else None)


@pytest.mark.parametrize(
    ("archive_format", "base_directory"), [("tar", "."), ("gztar", "scene"), ("zip", "scene")]
)
def test_open_landsat_archive_reads_without_creating_files(archive_format, base_directory, tmp_path):
    write_landsat_product(tmp_path / "root" / base_directory, SCENE, level=1)
    archive = Path(
        shutil.make_archive(tmp_path / "product", archive_format, tmp_path / "root", base_directory)
    )
    assert_reads_scene(archive)
    assert sorted(tmp_path.iterdir()) == [archive, tmp_path / "root"]
    assert_output_reads_back(archive, tmp_path / "out.tif")
    archive.write_bytes(archive.read_bytes()[:2000])
    with pytest.raises(InputError, match="truncated"):
        open_raster(archive)


def test_open_landsat_mtl_file_selects_its_product(tmp_path):
    product_id = write_landsat_product(tmp_path, SCENE)
    write_landsat_product(tmp_path, SCENE / 2, date="20200617")
    assert_reads_scene(tmp_path / f"{product_id}_MTL.txt")
    with open_raster(tmp_path / f"{product_id}_SR_B5.TIF") as raster:
        assert raster.band_names == ("nir",)
        np.testing.assert_allclose(raster.read().reflectance[..., 0], NIR, atol=1e-4)


def test_open_landsat_band_numbers_in_options_are_the_sensors(tmp_path):
    write_landsat_product(tmp_path, SCENE, "LT05")
    with open_raster(tmp_path, ReadOptions("B4,red")) as raster:
        assert raster.band_names == ("nir", "red")


def test_open_landsat_level1_without_mtl_requires_scale(tmp_path):
    write_landsat_product(tmp_path, SCENE, level=1, mtl_format=None)
    with pytest.raises(InputError, match=r"MTL file.*--scale"):
        open_raster(tmp_path)
    assert_reads_scene(tmp_path, scale=4e-5, offset=-0.2)


@pytest.mark.parametrize(
    ("text", "cause"), [('"-12"', "sun elevation of -12"), ("high", "missing or invalid")]
)
def test_open_landsat_invalid_sun_elevation_raises(text, cause, tmp_path):
    mtl = tmp_path / f"{write_landsat_product(tmp_path, SCENE, level=1)}_MTL.txt"
    mtl.write_text(mtl.read_text().replace('"30.0"', text))
    with pytest.raises(InputError, match=cause):
        open_raster(tmp_path)


@pytest.mark.parametrize(
    ("mission", "level", "raster_band"),
    [("LC08", 2, LANDSAT_UNITS), ("LE07", 2, None), ("LC09", 1, {"scale": 0.01, "offset": -50})],
)
def test_open_landsat_stac_item_reads_reflectance(mission, level, raster_band, tmp_path):
    product_id = write_landsat_product(tmp_path, SCENE, mission, level, mtl_format=None)
    assets = {
        key: {
            "href": f"https://example.invalid/{product_id}_{'SR_' * (level == 2)}B{number}.TIF",
            "eo:bands": [{"name": f"B{number}", "common_name": key}],
            "raster:bands": [raster_band] if raster_band else [],
        }
        for key, number in zip(("red", "green", "blue", "nir08"), LANDSAT_RGBN_NUMBERS[mission], strict=True)
    }
    item = {"properties": {"platform": f"landsat-{mission[-1]}", "view:sun_elevation": 30}, "assets": assets}
    (tmp_path / "item.json").write_text(json.dumps(item))
    assert_reads_scene(tmp_path / "item.json")
    assert_reads_scene(tmp_path)


@pytest.mark.parametrize(
    ("collection", "expected"),
    [("HLSL30_2.0", {"red", "nir"}), ("sentinel-2-l2a", {"red", "rededge1"}), ("other", set())],
)
def test_stac_item_band_numbers_depend_on_collection(collection, expected):
    assets = {code: {"href": f"{code}.tif", "eo:bands": [{"name": code}]} for code in ("B04", "B05")}
    item = StacItem({"collection": collection, "properties": {}, "assets": assets}, Path("item"))
    assert item.get_scene_metadata().assets.keys() == expected


@pytest.mark.parametrize(("product", "nir_code"), [("L30", "B05"), ("S30", "B08")])
def test_open_hls_directory_reads_reflectance(product, nir_code, tmp_path):
    prefix = f"HLS.{product}.T18SUG.2020153T154000.v2.0"
    for code, band in zip(("B04", "B03", "B02", nir_code), (RED, GREEN, BLUE, NIR), strict=True):
        numbers = encode_bands([band], dtype="int16")
        numbers[:, 0, 0] = -9999
        write_numbers(tmp_path / f"{prefix}.{code}.tif", numbers, resolution=30, tags={"cloud_coverage": 4})
    write_numbers(tmp_path / f"{prefix}.Fmask.tif", np.ones((1, 24, 32), "uint8"), resolution=30)
    expected = SCENE.copy()
    expected[0, 0] = 0
    assert_reads_scene(tmp_path, expected=expected)
    with open_raster(tmp_path) as raster:
        assert raster.cloud_cover == 4


@pytest.mark.parametrize(
    ("collection", "nir_code", "dtype", "has_mask"),
    [
        ("Sentinel-2_L2A", "B08", "uint16", False),
        ("Sentinel-2_L1C", "B08", "float32", True),
        ("Landsat_8-9_L2", "B05", "uint16", True),
    ],
)
def test_open_copernicus_browser_download_reads_reflectance(collection, nir_code, dtype, has_mask, tmp_path):
    for code, band in zip((*RGBN_BAND_CODES[:3], nir_code), (RED, GREEN, BLUE, NIR), strict=True):
        numbers = np.stack([band, np.ones_like(band)][: 1 + has_mask]) * (65535 if dtype == "uint16" else 1)
        path = tmp_path / f"scene/{BROWSER_PREFIX}_{collection}_{code}_(Raw).tiff"
        write_numbers(path, numbers.astype(dtype), crs="EPSG:4326", origin=(25, 60), resolution=1e-3)
    assert_reads_scene(tmp_path / "scene")
    assert_reads_scene(shutil.make_archive(tmp_path / "Browser_images", "zip", tmp_path / "scene"))
    assert_output_reads_back(tmp_path / "scene", tmp_path / "out.tif")


@pytest.mark.parametrize(
    ("name", "numbers", "labels", "write_options"),
    [
        ("LC08_014034.tif", np.stack(OLI_BANDS), create_labels(range(1, 12)), {}),
        ("export.tif", np.stack(OLI_BANDS), create_labels(range(1, 12)), {"resolution": 30}),
        ("export.tif", np.stack(OLI_BANDS[1:5]), create_labels(range(2, 6)), {"resolution": 30}),
        ("export.tif", np.stack(TM_BANDS), create_labels(range(1, 8)), {"resolution": 30}),
        ("export.tif", encode_bands(OLI_BANDS[:7], **LANDSAT_UNITS), create_labels(range(1, 8), "SR_B"), {}),
        ("export.tif", encode_bands(OLI_BANDS[1:5], **LANDSAT_UNITS), create_labels(range(2, 6), "SR_B"), {}),
        ("export.tif", encode_bands(TM_BANDS[:4], **LANDSAT_UNITS), create_labels(range(1, 5), "SR_B"), {}),
        ("export.tif", encode_bands(TM_BANDS[:4]), create_labels((2, 3, 4, 8)), {"resolution": 30}),
        ("export.tif", encode_bands(TM_BANDS[:4]), create_labels((2, 3, 4, 8)), {"origin": None}),
        ("export.tif", encode_bands(TM_BANDS[:4]), create_labels(range(1, 5), "B0"), {"resolution": 3}),
        (f"{PLANET_PREFIX}_AnalyticMS_SR.tif", encode_bands(TM_BANDS[:4]), None, {"photometric": "RGB"}),
        (f"{PLANET_PREFIX}_AnalyticMS_SR_8b_clip.tif", encode_bands(SUPERDOVE_BANDS), None, {}),
        (
            "m_4709963_se_14_1_20090818.tif",
            encode_bands([RED, GREEN, BLUE, NIR], 1 / 255, 0, "uint8"),
            None,
            {},
        ),
        ("chip.tif", encode_bands([*SENTINEL2_BANDS.values()]), None, {}),
        (
            "chip.tif",
            encode_bands([band for code, band in SENTINEL2_BANDS.items() if code != "B10"]),
            None,
            {},
        ),
    ],
)
def test_open_stack_with_sensor_evidence_names_bands(name, numbers, labels, write_options, tmp_path):
    path = write_numbers(tmp_path / name, numbers, labels, **write_options)
    assert_reads_scene(path, 0.002 if numbers.dtype == np.uint8 else 1e-4)
    assert_output_reads_back(path, tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as output:
        assert list(output.descriptions) == (labels or [None] * len(numbers))


@pytest.mark.parametrize("name", ["tile_l9_003", "naip_comparison", "landsat7_area"])
def test_open_name_contradicted_by_band_numbers_is_ignored(name, tmp_path):
    numbers = encode_bands([RED, GREEN, BLUE, NIR])
    assert_reads_scene(write_numbers(tmp_path / f"{name}.tif", numbers, RGBN_BAND_CODES))
    (tmp_path / name).mkdir()
    for code, band in zip(RGBN_BAND_CODES, numbers, strict=True):
        write_numbers(tmp_path / name / f"{code}.tif", band[None])
    assert_reads_scene(tmp_path / name)


def test_open_stack_in_degrees_uses_pixel_size_as_evidence(tmp_path):
    georeference = {"crs": "EPSG:4326", "origin": (25, 60), "resolution": 8.983e-5}
    path = write_scene(tmp_path / "a.tif", SCENE[..., :3], create_labels((4, 3, 2)), **georeference)
    with open_raster(path) as raster:
        assert raster.band_names == RGBN[:3]


def test_read_stack_with_thermal_and_quality_bands_succeeds(tmp_path):
    numbers = np.stack([*OLI_BANDS, np.full_like(RED, 21824)])
    path = write_numbers(tmp_path / "LC09_a.tif", numbers, [*create_labels(range(1, 12)), "QA_PIXEL"])
    with open_raster(path) as raster:
        assert raster.band_names[7:] == ("pan", "cirrus", "lwir11", "lwir12", None)
        assert raster.read().reflectance[0, 0, -2:].tolist() == [290, 21824]


@pytest.mark.parametrize(
    ("bands", "numbers", "resolution"),
    [
        ([BLUE, GREEN, RED], (2, 3, 4), 30),  # Also green, red and nir of a desert on Landsat 7.
        ([BLUE, GREEN, RED, (RED + GREEN) / 2], (2, 3, 4, 8), 10),
        (OLI_BANDS[1:5], (2, 3, 4, 5), 10),
        (TM_BANDS[:4], (1, 2, 3, 4), 10),
        (SUPERDOVE_BANDS, range(1, 9), 2),
    ],
)
def test_find_bands_numbers_without_sensor_evidence_raises(bands, numbers, resolution, tmp_path):
    path = write_numbers(
        tmp_path / "a.tif", encode_bands(bands), create_labels(numbers), resolution=resolution
    )
    with open_raster(path) as raster, pytest.raises(InputError, match=r"--bands.*between sensors"):
        raster.find_bands(["red"])


def test_open_band_files_without_sensor_evidence_require_assignments(tmp_path):
    for number, band in enumerate(TM_BANDS[:4], 1):
        write_numbers(tmp_path / f"B{number}.tif", encode_bands([band]), resolution=2)
    for bands in (None, RGBN):
        with pytest.raises(InputError, match="--bands B3=red"):
            open_raster(tmp_path, ReadOptions(bands))
    assert_reads_scene(tmp_path, bands="B3=red,B2=green,B1=blue,B4=nir")
    with pytest.raises(InputError, match="'B3=rouge' must be"):
        open_raster(tmp_path, ReadOptions("B3=rouge"))


def test_open_13_unnamed_bands_with_b8a_last_names_bands(tmp_path):
    bands = [SENTINEL2_BANDS[code] for code in sorted(SENTINEL2_BANDS)]
    with open_raster(write_numbers(tmp_path / "a.tif", encode_bands(bands))) as raster:
        assert raster.band_names[7:] == ("nir", "nir09", "cirrus", "swir16", "swir22", "nir08")


@pytest.mark.parametrize(
    "codes",
    [
        "B02 B03 B04 B08 B05 B06 B07 B8A B11 B12 B01 B09",
        "B04 B03 B02 B08 B05 B06 B07 B8A B11 B12 B01 B09 B10",
        "B01 B10 B11 B12 B02 B03 B04 B05 B06 B07 B08 B8A B09",
        "B04 B03 B02 B08 " * 3,
    ],
)
def test_find_bands_unnamed_order_contradicted_by_pixels_raises(codes, tmp_path):
    path = write_numbers(tmp_path / "a.tif", encode_bands([SENTINEL2_BANDS[code] for code in codes.split()]))
    with open_raster(path) as raster:
        assert not any(raster.band_names)
        with pytest.raises(InputError, match=r"--bands.*contradict the Sentinel-2 band order"):
            raster.find_bands(RGBN)


@pytest.mark.parametrize(
    ("order", "expected_name"), [([*range(12)], "red"), ([3, 2, 1, 7, 0, 4, 5, 6, 8, 9, 10, 11], None)]
)
def test_open_12_unnamed_bands_with_flat_spectrum_checks_band_resolutions(order, expected_name, tmp_path):
    numbers = encode_bands([make_reflectance(48, 48)[..., 3] * 2] * 12)
    numbers[[0, 9]] = numbers[0, ::6, ::6].repeat(6, 0).repeat(6, 1)
    with open_raster(write_numbers(tmp_path / "a.tif", numbers[order])) as raster:
        assert raster.band_names[3] == expected_name


def test_open_planetscope_radiance_requires_its_coefficients(tmp_path):
    scales = np.array([2e-5, 2.1e-5, 2.4e-5, 3.6e-5])
    numbers = encode_bands(TM_BANDS[:4], scales[:, None, None])
    path = write_numbers(tmp_path / f"{PLANET_PREFIX}_AnalyticMS_clip.tif", numbers, resolution=3)
    with pytest.raises(InputError, match=r"metadata XML.*--scale"):
        open_raster(path)
    elements = "".join(
        f"<ps:bandSpecificMetadata><ps:bandNumber>{number}</ps:bandNumber>"
        f"<ps:reflectanceCoefficient>{scale}</ps:reflectanceCoefficient></ps:bandSpecificMetadata>"
        for number, scale in enumerate(scales, 1)
    )
    xml = f'<ps:EarthObservation xmlns:ps="urn:planet">{elements}</ps:EarthObservation>'
    (tmp_path / f"{PLANET_PREFIX}_AnalyticMS_metadata_clip.xml").write_text(xml)
    assert_reads_scene(path)


def test_open_image_data_tagged_as_alpha_is_nir(tmp_path):
    path = write_scene(tmp_path / "a.tif", SCENE, None, "uint8", photometric="RGB", alpha="yes")
    assert_reads_scene(path, 0.002)
    assert_output_reads_back(path, tmp_path / "out.tif")
