"""Windowed object detection."""

import numpy as np
import pytest
from scipy import ndimage

import satzoo
from imagery import RGBN, make_reflectance, write_scene
from labelled import CLASS_REFLECTANCES, CLASSES, OBJECTS, draw_objects, write_coco
from model_cases import create_small_model, perturb_weights
from satzoo.artifacts.card import Card
from satzoo.artifacts.predictors import open_predictor
from satzoo.inference.objects import FoundObject, find_objects, suppress_duplicates
from satzoo.utils.errors import InputError


class OracleDetector:
    """Outputs the training targets of the objects that `draw_objects` drew in its input."""

    def __init__(self):
        self.model = create_small_model("objects", RGBN[:3])
        self.card = Card(name="oracle", **self.model.get_card_fields())

    def __call__(self, image):
        objects = [[-1, 0, 0, 0, 0]]
        for class_index, reflectance in enumerate(CLASS_REFLECTANCES):
            labels, _ = ndimage.label(abs(image[0, ..., 0] - reflectance) < 0.01)
            for rows, columns in ndimage.find_objects(labels):
                objects.append([class_index, columns.start, rows.start, columns.stop, rows.stop])
        shape = [-(-size // self.model.output_stride) for size in image.shape[1:3]]
        heatmap, boxes, _ = self.model.encode_targets(np.array([objects], np.float32), shape)
        return {"centres": np.asarray(heatmap), "boxes": np.asarray(boxes)}


@pytest.fixture(scope="module")
def oracle():
    return OracleDetector()


def convert_to_rows(detections):
    return np.array(sorted([CLASSES.index(class_name), *box] for class_name, _, box in detections))


@pytest.mark.parametrize(
    ("options", "tolerance"), [({}, 1e-3), ({"window_size": 64}, 1e-3), ({"zoom": 2}, 0.51)]
)
def test_find_objects_training_targets_decode_to_original_boxes(oracle, options, tolerance):
    objects = [OBJECTS[0], [0, 52, 56, 76, 72], OBJECTS[1], [1, 119, 80, 131, 97]]
    detections = find_objects(oracle, draw_objects(make_reflectance(97, 131, 3), objects), **options)
    np.testing.assert_allclose(convert_to_rows(detections), objects, atol=tolerance)


def test_find_objects_file_selects_bands_by_name_and_skips_nodata(oracle, tmp_path):
    image, valid = draw_objects(make_reflectance(40, 64, 4), OBJECTS[:1]), np.ones((40, 64), bool)
    image[..., 0], valid[:, 40:] = 0.3, False
    path = write_scene(tmp_path / "scene.tif", image, "nir,red,green,blue", nodata=0, valid=valid)
    np.testing.assert_allclose(convert_to_rows(find_objects(oracle, path)), OBJECTS[:1], atol=1e-3)


def test_find_objects_windowed_equals_whole_scene():
    model = perturb_weights(create_small_model("objects", 3, blocks=4, shrink=1, precision="float32"), 0.05)
    image, predictor = make_reflectance(16, 320, 3), open_predictor(model)
    threshold = float(np.median(predictor(image=image[None])["centres"]))
    expected, actual = (
        find_objects(predictor, image, threshold=threshold, window_size=size) for size in (320, 160)
    )
    assert len(expected) > 5
    assert predictor.card.halo < 100
    np.testing.assert_allclose(convert_to_rows(actual), convert_to_rows(expected), atol=0.01)


def test_suppress_duplicates_drops_only_lower_score_of_same_class():
    first, second, third = (FoundObject("ship", 0.9 - x / 10, (x, 0, x + 10, 10)) for x in (0, 3, 6))
    plane = second._replace(class_name="plane")
    assert suppress_duplicates([third, second, plane, first]) == [first, plane, third]
    assert suppress_duplicates([]) == []


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((8, 8, 3), np.uint8), {}, "divided by 255"),
        (np.zeros((8, 8, 4)), {}, r"\[height, width, 3\]"),
        (np.zeros((8, 8, 3)), {"zoom": 1.5}, "an integer"),
        (np.zeros((8, 8, 3)), {"threshold": 30}, "at most 1"),
    ],
)
def test_find_objects_invalid_argument_raises(oracle, image, options, message):
    with pytest.raises(InputError, match=message):
        find_objects(oracle, image, **options)


def test_evaluate_missed_object_lowers_average_precision(oracle, tmp_path):
    write_coco(tmp_path / "test", count=2)
    image = draw_objects(make_reflectance(64, 80, 3), OBJECTS[:1])
    write_scene(tmp_path / "test/images/0.png", image, None, "uint8", origin=None)
    result = satzoo.evaluate(oracle, tmp_path, report=tmp_path / "report.html")
    scores = result["scores"]["objects"]
    assert scores["AP50"] == {"plane": 1, "ship": 0.5, "mean_of_classes": 0.75}
    assert scores["precision"] == {"plane": 1, "ship": 1}
    assert scores["objects"] == {"plane": 2, "ship": 2}
    assert scores["baseline_AP50"]["mean_of_classes"] < 0.2
    assert result["data"] == [str(tmp_path / "test")]
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 4
