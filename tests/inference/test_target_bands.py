"""`translate` and `evaluate` with a model whose output bands differ from its input bands."""

import numpy as np
import pytest
import rasterio
from scipy.ndimage import uniform_filter

import satzoo
from imagery import make_reflectance, write_numbers, write_scene
from satzoo.artifacts.card import Card
from satzoo.bands import BandMapping
from satzoo.utils.errors import InputError

SCENE = make_reflectance(40, 50)
VALID = np.broadcast_to(np.arange(50) >= 20, (40, 50))
COVER = {"name": "cover", "classes": [0, 5], "colors": [(1, 2, 3), (4, 5, 6)], "dtype": "uint8"}


def create_predictor(generate, source, target):
    def predict(image):
        return {"generated": generate(image).astype(np.float32)}

    mapping = BandMapping(source=source, target=target)
    fields = {
        "name": "mine",
        "method": "-",
        "task": "translate",
        "data_kind": "paired",
        "halo": 1,
        "stride": 1,
    }
    predict.card = Card(
        bands=[band.name for band in mapping.source], band_mapping=mapping, domains=("a", "b"), **fields
    )
    return predict


def predict_elevation(image):
    return uniform_filter(image * 4000, (0, 3, 3, 0), mode="nearest")


def predict_cover(image):
    return 5 * (image > 0.28)


def test_elevation_has_target_format_and_input_grid_in_any_window(tmp_path):
    target = {
        "name": "elevation",
        "unit": "m",
        "dtype": "int16",
        "scale": 0.1,
        "offset": 500,
        "nodata": -32768,
    }
    source = write_scene(tmp_path / "in.tif", SCENE, valid=VALID, nodata=0)
    satzoo.translate(
        create_predictor(predict_elevation, ["nir"], [target]), source, tmp_path / "out.tif", window_size=16
    )
    with rasterio.open(source) as scene, rasterio.open(tmp_path / "out.tif") as output:
        assert (output.crs, output.transform, output.shape) == (scene.crs, scene.transform, scene.shape)
        assert (output.descriptions, output.units, output.dtypes) == (("elevation",), ("m",), ("int16",))
        assert output.tags()["SATZOO_MODEL"] == "mine"
        meters = output.read(1, masked=True) * output.scales[0] + output.offsets[0]
    np.testing.assert_array_equal(~meters.mask, VALID)
    np.testing.assert_allclose(
        meters[:, 20:], predict_elevation(SCENE[None, :, 20:, 3:])[0, ..., 0], atol=0.051
    )


@pytest.mark.parametrize(("name", "has_mask"), [("out.tif", True), ("out.png", False)])
def test_class_map_has_color_table_and_no_values_outside_mask(tmp_path, name, has_mask):
    mask = write_numbers(tmp_path / "mask.tif", VALID[None] * np.uint8(255)) if has_mask else None
    source = write_scene(tmp_path / "in.tif", SCENE)
    satzoo.translate(create_predictor(predict_cover, ["nir"], [COVER]), source, tmp_path / name, mask=mask)
    with rasterio.open(tmp_path / name) as output:
        classes = output.read(1, masked=True)
        assert output.colormap(1)[5] == (4, 5, 6, 255)
    expected = np.where(VALID | (not has_mask), predict_cover(SCENE[..., 3]), 255)
    np.testing.assert_array_equal(classes.filled(255), expected)


@pytest.mark.parametrize(
    ("band", "numbers", "unit", "message"),
    [
        (COVER, np.full((1, 40, 50), 3, np.uint8), "", r"contains the class 3.*\[0, 5\]"),
        ("vv:dB", SCENE[None, ..., 0], "", "has linear backscatter, but vv:dB"),
        ("height:m", SCENE[None, ..., 0], "ft", "has the unit ft, but height:m"),
    ],
)
def test_input_in_other_unit_is_refused(tmp_path, band, numbers, unit, message):
    source = write_numbers(tmp_path / "in.tif", numbers)
    with rasterio.open(source, "r+") as dataset:
        dataset.units = [unit]
    with pytest.raises(InputError, match=message):
        satzoo.translate(create_predictor(np.abs, [band], ["nir"]), source, tmp_path / "out.tif")
    assert not (tmp_path / "out.tif").exists()


def test_evaluate_scores_each_unit_separately(tmp_path):
    write_scene(tmp_path / "a/x.tif", SCENE)
    write_numbers(tmp_path / "b/x.tif", np.stack([SCENE[..., 3], SCENE[..., 3] * 4000]), ["nir", "height"])
    predictor = create_predictor(lambda image: image * [1, 4000] + [0.01, -3], ["nir"], ["nir", "height:m"])
    result = satzoo.evaluate(predictor, tmp_path)
    scores, baseline = result["scores"]["a_to_b"].values()
    expected = {"nir_mae": 0.01, "height_mae": 3, "height_rmse": 3, "height_bias": -3}
    expected["height_r2"] = 1 - 9 / np.var(SCENE[..., 3] * 4000)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert baseline["height_mae"] < 0.01
    assert "The errors of height are in m." in result["notes"]


def test_evaluate_class_map_gives_accuracy_and_iou(tmp_path):
    source, target = (np.uint8(5) * (np.indices((1, 20, 20))[2] >= column) for column in (10, 15))
    write_numbers(tmp_path / "a/x.tif", source)
    write_numbers(tmp_path / "b/x.tif", target)
    result = satzoo.evaluate(
        create_predictor(np.abs, [COVER], [COVER]), tmp_path, report=tmp_path / "report.html"
    )
    expected = {"accuracy": 0.75, "mean_iou": 7 / 12, "iou_0": 2 / 3, "iou_5": 1 / 2}
    assert result["scores"]["a_to_b"]["model"] == pytest.approx(expected)
    assert result["scores"]["a_to_b"]["linear_baseline"]["accuracy"] == 0.75
