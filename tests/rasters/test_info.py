import json

import numpy as np
import pytest
from click.testing import CliRunner

from imagery import RGBN, make_reflectance, write_scene
from providers import write_safe
from satzoo.cli import main
from satzoo.rasters import open_raster
from satzoo.utils.errors import InputError
from satzoo.workflows.data_info import data_info

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SCENE = make_reflectance(20, 40)
LEFT_QUARTER = np.broadcast_to(np.arange(40) < 10, (20, 40))


def run_info(*arguments):
    return CliRunner().invoke(main, ["data", "info", *map(str, arguments)], catch_exceptions=False)


def test_info_scene_json_is_strict(tmp_path):
    path = write_scene(
        tmp_path / "a.tif", SCENE, None, "float32", nodata=np.nan, valid=LEFT_QUARTER, tags={"CLOUD_COVER": 7}
    )
    summary = json.loads(
        run_info(path, "--json", "--bands", "B4,B3,B2,B8").stdout, parse_constant=pytest.fail
    )
    assert tuple(band["name"] for band in summary["bands"]) == RGBN
    assert summary["bands"][3]["median"] == pytest.approx(np.median(SCENE[:, :10, 3]), abs=1e-5)
    expected = {
        "crs": "EPSG:32633",
        "resolution": [10, 10],
        "nodata": "nan",
        "valid_share": 0.25,
        "cloud_cover": 7,
        "sampled": False,
        "problems": [],
        "notes": [],
    }
    assert {key: summary[key] for key in expected} == expected


def test_info_product_shows_sensor_offset_and_cloud_cover(tmp_path):
    output = " ".join(run_info(write_safe(tmp_path, SCENE, suffix=".tif")).stdout.split())
    assert "sensor Sentinel-2" in output
    assert "cloud 12.5%" in output
    assert f"4 red 0.0001 -0.1 product XML {SCENE[..., 0].min():.4f}" in output


@pytest.mark.parametrize(
    ("scene", "write_options", "problem"),
    [
        (SCENE * 0, {"nodata": 0}, "no valid pixel"),
        (SCENE - 0.1, {"offset": -0.1}, "--offset 0"),
        (SCENE * 1e4, {"dtype": "float32"}, "--scale"),
    ],
)
def test_info_unusable_scene_is_described_and_fails(scene, write_options, problem, tmp_path):
    result = run_info(write_scene(tmp_path / "a.tif", scene, **write_options))
    assert result.exit_code == 1
    assert "40 x 20 pixels" in result.stdout
    assert problem in result.stderr


@pytest.mark.parametrize(
    ("scene", "write_options", "note"),
    [
        (SCENE[..., [0, 0, 2, 0]] + 0.1, {}, "--offset -0.1"),
        (SCENE, {"bands": None}, "--bands"),
    ],
)
def test_data_info_probable_mistake_is_noted(scene, write_options, note, tmp_path):
    (actual_note,) = data_info(write_scene(tmp_path / "a.tif", scene, **write_options))["notes"]
    assert note in actual_note


def test_data_info_large_scene_with_empty_sample_has_no_problem(tmp_path):
    scene = np.zeros((8, 3000, 1))
    scene[0, 0] = 0.5
    summary = data_info(write_scene(tmp_path / "a.tif", scene, nodata=0))
    assert summary["sampled"]
    assert not summary["problems"]


def test_data_info_preview_shows_entire_scene_and_never_replaces_it(tmp_path):
    scene = np.full((30, 2500, 3), 0.1)
    scene[:, 1500:, 2] = 0.5
    path = write_scene(tmp_path / "a.png", scene, bands=("blue", "green", "red"))
    data_info(path, preview=tmp_path / "preview.png")
    with open_raster(tmp_path / "preview.png") as preview:
        assert preview.read_digital_numbers()[:, 9, [0, 499, 500, 833]].tolist() == [
            [0, 0, 255, 255],
            [0] * 4,
            [0] * 4,
        ]
    for source in (path, tmp_path):
        with pytest.raises(InputError, match=r"is the input|is a scene of"):
            data_info(source, preview=path, overwrite=True)


@pytest.fixture
def dataset(tmp_path):
    for name in ("trainA/1", "trainA/2", "trainA/3", "trainB/1", "testA/1", "testB/9"):
        write_scene(tmp_path / f"data/{name}.tif", SCENE)
    write_scene(tmp_path / "data/trainB/2.tif", SCENE[..., :3], origin=(500_005, 5_200_000), nodata=0)
    (tmp_path / "data/trainB/4.tif").touch()
    return tmp_path / "data"


def test_data_info_dataset_reports_directories_pairs_and_problems(dataset, tmp_path):
    summary = data_info(dataset, preview=tmp_path / "preview.png")
    assert [(directory["folder"], directory["scenes"]) for directory in summary["folders"]] == [
        ("testA", 1),
        ("testB", 1),
        ("trainA", 3),
        ("trainB", 3),
    ]
    assert summary["folders"][3]["bands"] == {"red,green,blue,nir": 1, "red,green,blue": 1}
    assert summary["folders"][3]["nodata"] == {"none": 1, "0": 1}
    assert summary["pairs"] == [
        {"folders": ["testA", "testB"], "pairs": 0, "misaligned": 0, "without_partner": 2},
        {"folders": ["trainA", "trainB"], "pairs": 2, "misaligned": 1, "without_partner": 2},
    ]
    empty_problem, alignment_problem = summary["problems"]
    assert "4.tif" in empty_problem
    assert "not aligned" in alignment_problem
    assert summary["notes"] == ["The scenes have 2 different sets of bands."]
    with open_raster(tmp_path / "preview.png") as preview:
        assert preview.read_digital_numbers()[:, 10::196, 20::196].any(axis=0).sum(axis=1).tolist() == [
            1,
            1,
            3,
            2,
        ]


def test_info_large_dataset_is_sampled_without_all_option(dataset, monkeypatch):
    monkeypatch.setattr("satzoo.workflows.data_info.MAX_CHECKED_SCENES", 8)
    assert "8 scene(s); 6 checked" in run_info(dataset).stdout
    result = run_info(dataset, "--all")
    assert "trainA and trainB: 2 pair(s) by name, 1 misaligned" in result.stdout
    assert "4.tif" in result.stderr


def test_data_info_sen12ms_groups_by_season_without_radar(tmp_path):
    write_scene(tmp_path / "ROIs1158_spring/s2_1/ROIs1158_spring_s2_1_p30.tif", make_reflectance(8, 8, 13))
    write_scene(tmp_path / "ROIs1158_spring/s1_1/ROIs1158_spring_s1_1_p30.tif", make_reflectance(8, 8, 2))
    (directory,) = data_info(tmp_path)["folders"]
    assert (directory["folder"], directory["scenes"]) == ("spring", 1)


def test_info_directory_without_imagery_fails(tmp_path):
    assert "no imagery" in run_info(tmp_path).stderr


def test_data_info_desert_without_metadata_has_no_offset_note(tmp_path):
    assert data_info(write_scene(tmp_path / "a.tif", SCENE / 4 + 0.25))["notes"] == []


def test_info_newline_in_file_name_is_escaped(tmp_path):
    first_line = run_info(write_scene(tmp_path / "a\nb.tif", SCENE)).stdout.splitlines()[0]
    assert first_line.endswith("b.tif")
