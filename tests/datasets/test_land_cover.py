import json

import numpy as np
import pytest

from imagery import ORIGIN, make_reflectance, write_numbers, write_scene
from satzoo.datasets.manifest import read_manifest
from satzoo.utils.errors import InputError
from satzoo.workflows.tile import tile

SETTINGS = {"size": 20, "splits": (1, 0, 0), "land_cover": True}
GAIN_BY_SCL_CODE = {4: [0.5, 0.7, 0.6, 1.3], 5: [3, 2, 2, 1.1], 6: [0.3, 0.4, 0.9, 0.05]}

# A row of five tiles: 100% vegetation, 70% vegetation, 50% of each class, 80% barren, and water.
SCL = np.repeat([4, 4, 5, 4, 5, 5, 6], [20, 14, 6, 10, 10, 16, 24])[None].repeat(20, axis=0).astype("uint8")
REFLECTANCE = make_reflectance(20, 100) * np.array([GAIN_BY_SCL_CODE[code] for code in SCL[0]])
EXPECTED_FRACTIONS = {
    "barren": pytest.approx({"mean": 0.8, "minimum": 0.8, "maximum": 0.8}, abs=0.01),
    "vegetation": pytest.approx({"mean": 0.85, "minimum": 0.7, "maximum": 1}, abs=0.01),
}


def write_band_directory(directory):
    for band_index, code in enumerate(["B04", "B03", "B02", "B08"]):
        write_scene(directory / f"{code}.tif", REFLECTANCE[..., [band_index]])
    write_numbers(directory / "SCL.tif", SCL[None, ::2, ::2], resolution=20)


def write_scene_with_scl_file(directory):
    write_scene(directory / "scene.tif", REFLECTANCE)
    write_numbers(directory / "scene_SCL.tif", SCL[None])


def write_scene_with_scl_band(directory):
    write_scene(directory / "scene.tif", np.dstack([REFLECTANCE, SCL / 10_000]), "B4,B3,B2,B8,SCL")


def create_label_feature(class_name, column):
    corners = [[ORIGIN[0] + 10 * (column + x), ORIGIN[1] - 100 * y] for x, y in [(0, 0), (15, 0), (15, 2)]]
    geometry = {"type": "Polygon", "coordinates": [corners]}
    return {"type": "Feature", "properties": {"class": class_name}, "geometry": geometry}


@pytest.mark.parametrize(
    "write_input", [write_band_directory, write_scene_with_scl_file, write_scene_with_scl_band]
)
def test_filter_trained_on_scl_assigns_tiles_to_classes(tmp_path, write_input):
    write_input(tmp_path / "in")
    manifest = tile(tmp_path / "in", tmp_path / "out", keep_bands="red,green,blue,nir", **SETTINGS)
    assignments = [(entry.domain, entry.column) for entry in manifest.tiles]
    assert assignments == [("vegetation", 0), ("vegetation", 20), ("barren", 60)]
    assert manifest.summarize_land_cover() == EXPECTED_FRACTIONS
    assert manifest.dropped == {"other land cover": 2}
    assert "SCL" in manifest.land_cover_labels


def test_filter_on_domain_with_class_name_keeps_only_that_class(tmp_path):
    write_scene_with_scl_file(tmp_path / "vegetation")
    manifest = tile(tmp_path / "vegetation", tmp_path / "out", min_share=0.9, **SETTINGS)
    assert [(entry.domain, entry.column) for entry in manifest.tiles] == [("vegetation", 0)]


def test_filter_trained_on_polygons_reports_label_file(run_command, tmp_path):
    features = [create_label_feature(*label) for label in [("Vegetation", 0), ("barren", 60), ("lake", 80)]]
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    label_path = tmp_path / "labels.geojson"
    label_path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))
    scene_path = write_scene(tmp_path / "scene.tif", REFLECTANCE)
    options = ["--size", "20", "--splits", "1,0,0", "--labels", label_path]
    summary = run_command("data", "tile", scene_path, tmp_path / "out", *options).stdout
    assert "trained on the polygons in labels.geojson" in summary
    assert "vegetation: mean 85%, minimum 70%, maximum 100%" in summary
    assert read_manifest(tmp_path / "out").settings["land_cover"]["labels"] == "labels.geojson"


def test_filter_without_scl_or_labels_raises(tmp_path):
    with pytest.raises(InputError, match=r"vegetation and barren.*--labels"):
        tile(write_scene(tmp_path / "scene.tif", REFLECTANCE), tmp_path / "out", **SETTINGS)


def test_filter_with_misaligned_scl_raises(tmp_path):
    write_numbers(tmp_path / "scene_SCL.tif", SCL[None], origin=(ORIGIN[0] + 500, ORIGIN[1]))
    with pytest.raises(InputError, match="not aligned with images/scene"):
        tile(write_scene(tmp_path / "scene.tif", REFLECTANCE), tmp_path / "out", **SETTINGS)
