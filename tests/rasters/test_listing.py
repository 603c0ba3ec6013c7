from pathlib import Path

import pytest

from satzoo.rasters import is_source, list_rasters, require_rasters
from satzoo.rasters.listing import get_source_stem
from satzoo.utils.errors import InputError

LANDSAT_ID = "LC08_L2SP_014034_20200601_20200824_02_T1"
HLS_ID = "HLS.L30.T18SUG.2020153T154000.v2.0"
BROWSER_PREFIX = "2024-06-01-00_00_2024-06-01-23_59_Sentinel-2_L2A"


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr("satzoo.rasters.listing.logger.handlers", [caplog.handler])
    return caplog


def test_list_rasters_omits_sidecars_and_hidden_files(tmp_path):
    sources = ["A.TIF", "S2A_MSIL2A_x.zip", "b é.jpeg", "bands", "sub/c.tiff", "x.SAFE"]
    create_files(tmp_path, "A.TIF", "S2A_MSIL2A_x.zip", "b é.jpeg", "sub/c.tiff", "x.SAFE/GRANULE/B04.jp2")
    create_files(tmp_path / "bands", "B02.tif", "B03.tif", "SCL.tif", "thumbnail.jpg", "item.json")
    create_files(tmp_path, "A.TIF.aux.xml", "A.TIF.ovr", "A.tfw", "._A.TIF", "manifest.json", "backup.zip")
    create_files(tmp_path, ".partial-1/a.tif", "__MACOSX/a.tif")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert list_rasters(tmp_path) == [tmp_path / name for name in sources]
    assert list_rasters(tmp_path, recursive=False) == [tmp_path / name for name in sources if "/" not in name]
    assert all(is_source(tmp_path / name) for name in sources)
    assert not any(is_source(tmp_path / name) for name in ("", "sub", "A.tfw", "missing.tif"))


def test_list_rasters_includes_photograph_formats_and_landsat_archives(tmp_path):
    names = [f"{LANDSAT_ID}.tar", "a.webp", "b.BMP", "c.jfif"]
    create_files(tmp_path, *names)
    assert [path.name for path in list_rasters(tmp_path)] == names


def test_list_rasters_skipped_images_are_logged(tmp_path, log):
    create_files(tmp_path, "a.tif", "b.heic", "sub/c.gif", "20230705_3B_udm2_clip.tif", "notes.txt")
    assert list_rasters(tmp_path) == [tmp_path / "a.tif"]
    assert "'20230705_3B_udm2_clip.tif', 'b.heic', 'sub/c.gif'." in log.text


def test_list_rasters_include_unsupported_lists_unsupported_images(tmp_path, log):
    create_files(tmp_path, "a.tif", "b.heic", "notes.txt")
    assert [path.name for path in list_rasters(tmp_path, include_unsupported=True)] == ["a.tif", "b.heic"]
    assert not log.text


def test_list_rasters_landsat_products_in_one_directory_are_listed_by_mtl_file(tmp_path):
    product_ids = [LANDSAT_ID, LANDSAT_ID.replace("0601", "0617")]
    for product_id in product_ids:
        layers = ("SR_B3.TIF", "SR_B4.TIF", "ST_B10.TIF", "QA_PIXEL.TIF", "MTL.txt", "MTL.xml")
        create_files(tmp_path, *(f"{product_id}_{layer}" for layer in layers))
    create_files(tmp_path, f"{LANDSAT_ID}_edited.tif")
    stems = [get_source_stem(path) for path in list_rasters(tmp_path)]
    assert stems == [product_ids[0], f"{LANDSAT_ID}_edited", product_ids[1]]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["T33_B02_10m.jp2", "T33_B02_20m.jp2", "T33_B8A_20m.jp2", "T33_TCI_10m.jp2"], True),
        (["red.TIF", "Green.tif"], True),
        ([f"{LANDSAT_ID}_{layer}.TIF" for layer in ("SR_B4", "SR_B5", "ST_B10", "SR_QA_AEROSOL")], True),
        ([f"{HLS_ID}.{layer}" for layer in ("B03.tif", "B04.tif", "Fmask.tif", "SZA.tif", "jpg")], True),
        ([f"{BROWSER_PREFIX}_{layer}.tiff" for layer in ("B03_(Raw)", "B04_(Raw)", "True_color")], True),
        (["B02.tif"], False),
        (["a1.tif", "b1.tif", "b2.tif"], False),
        (["may_B02.tif", "may_B03.tif", "june_B02.tif"], False),
    ],
)
def test_is_source_directory_is_true_only_for_bands_of_one_scene(names, expected, tmp_path):
    create_files(tmp_path, *names)
    assert is_source(tmp_path) == expected


@pytest.mark.parametrize("name", ["a.b.tif", "a.b.SAFE.zip", "a.b.tar.gz", "a.b.tar", "a.b_MTL.txt"])
def test_get_source_stem_removes_format_suffixes(name):
    assert get_source_stem(Path(name)) == "a.b"


def test_list_rasters_missing_directory_raises(tmp_path):
    with pytest.raises(InputError, match="missing cannot be listed"):
        list_rasters(tmp_path / "missing")


def test_require_rasters_all_excluded_raises(tmp_path):
    create_files(tmp_path, "a.tif")
    assert require_rasters(tmp_path) == [tmp_path / "a.tif"]
    with pytest.raises(InputError, match="no imagery"):
        require_rasters(tmp_path, exclude=lambda path: path.stem == "a")
