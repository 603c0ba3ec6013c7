import numpy as np
import pytest

import satzoo
from imagery import RGBN, make_reflectance, write_numbers, write_scene
from satzoo.artifacts.card import Card
from satzoo.reports.contents import format_score_tables

MARKUP_NAME = "<b>$x^$"


class ThresholdPredictor:
    """Flags red reflectance above that of any generated test image."""

    def __init__(self, name, generators):
        card_fields = {"task": "detect", "data_kind": "labelled", "detection": {"generators": generators}}
        self.card = Card(name=name, method="-", bands=RGBN, halo=0, stride=1, **card_fields)

    def __call__(self, image):
        probability = (image[..., :1] > 0.7).astype(np.float32)
        return {"score": probability.max(axis=(1, 2, 3)), "probability": probability}


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """`bright` alters half of its mask and `subtle` nothing. One real image has two bright pixels."""
    root, mask = tmp_path_factory.mktemp("dataset"), np.zeros((1, 120, 240), np.uint8)
    mask[:, :20, :20] = 255
    for index in range(4):
        real = make_reflectance(120, 240, seed=index)
        bright = real.copy()
        bright[:10, :20] = 0.9
        write_scene(root / f"fake/subtle/{index}.tif", real)
        write_scene(root / f"fake/bright/{index}.tif", bright)
        real[[50, 90], [50, 90]] = 0.9 if index == 0 else 0.1
        write_scene(root / f"real/{index}.tif", real)
        write_numbers(root / f"masks/{index}.png", mask, origin=None)
    return root


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    return tmp_path_factory.mktemp("report") / "report.html"


@pytest.fixture(scope="module")
def result(dataset_directory, report_path):
    models = [ThresholdPredictor(MARKUP_NAME, ["bright"]), ThresholdPredictor("other", ["subtle"])]
    return satzoo.evaluate(models, dataset_directory, report=report_path)


def get_values(result, title):
    column = result["scores"][title][MARKUP_NAME]
    return {row: estimate["value"] for row, estimate in column.items() if isinstance(estimate, dict)}


def test_evaluate_detectors_two_generators_scores_each_separately(result):
    assert get_values(result, "auc_by_generator") == {"bright": 0.875, "subtle": 0.375}
    assert get_values(result, "pixel_f1_by_generator")["bright"] == pytest.approx(2 / 3)
    assert get_values(result, "detection")["pixel_iou"] == 0.25


def test_evaluate_detectors_bright_pixels_in_real_image_count_as_false_alarms(result):
    false_alarms = get_values(result, "false_alarms")
    assert (false_alarms["share_of_images"], false_alarms["share_of_tiles"]) == (1 / 4, 1 / 8)
    assert false_alarms["regions_per_mpx"] == pytest.approx(2 / (8 * 0.0144))


def test_evaluate_detectors_robustness_degrades_both_classes(result):
    # Blurring removes the bright pixels of the real image.
    auc, false_alarms = (
        get_values(result, "auc_after_degrading"),
        get_values(result, "false_alarms_after_degrading"),
    )
    assert (auc["unchanged"], auc["blur_sigma 2"]) == (0.625, 0.75)
    assert (false_alarms["unchanged"], false_alarms["blur_sigma 2"]) == (0.25, 0)


def test_evaluate_detectors_without_manifest_marks_generators_unknown(result):
    estimates = result["scores"]["auc_by_generator"][MARKUP_NAME].values()
    assert [estimate["unseen"] for estimate in estimates] == [None, None]
    assert any(note.startswith("? marks") and "unknown" in note for note in result["notes"])
    assert ") ?" in format_score_tables(result["scores"])


def test_detector_report_has_no_markup_or_absolute_path(result, report_path, dataset_directory):
    html = report_path.read_text()
    assert "&lt;b&gt;$x^$" in html
    assert "<b>" not in html
    assert str(dataset_directory.parent) not in html


def test_score_tables_names_with_control_characters_are_escaped():
    text = format_score_tables(
        {"a\nb": {"\x1b[2J": {"c\rd": {"value": 1.0, "low": None, "high": None, "unseen": True}}}}
    )
    assert [line.split() for line in text.splitlines()] == [[r"a\nb"], [r"\x1b[2J"], [r"c\rd", "1", "*"]]


def test_evaluate_third_party_keras_model_accepts_map_or_score(dataset_directory, tmp_path):
    import keras

    image = keras.Input((None, None, 4))
    logits = keras.layers.Conv2D(1, 1, name="red")(image)
    probability = keras.layers.Activation("sigmoid")(logits)
    segmenter = keras.Model(image, probability, name="segmenter")
    segmenter.get_layer("red").set_weights([np.reshape([100.0, 0, 0, 0], (1, 1, 4, 1)), np.array([-70.0])])
    segmenter.save(tmp_path / "segmenter.keras")
    classifier = keras.Model(image, keras.layers.GlobalMaxPooling2D()(probability), name="classifier")
    models = [tmp_path / "segmenter.keras", classifier]
    scores = satzoo.evaluate(models, dataset_directory, robustness=False)["scores"]
    assert scores["detection"]["segmenter"]["pixel_iou"]["value"] == 0.25
    assert scores["balanced_accuracy_by_generator"]["classifier"]["bright"]["value"] == 0.875
    assert "pixel_f1" not in scores["detection"]["classifier"]
    with pytest.raises(satzoo.InputError, match="from 0 to 1"):
        satzoo.evaluate(keras.Model(image, logits), dataset_directory)


def test_evaluate_detectors_forgery_without_mask_is_counted_in_note(tmp_path):
    for name in ("real/0.tif", "fake/1.tif", "fake/2.tif"):
        write_scene(tmp_path / name, make_reflectance(32, 32))
    write_numbers(tmp_path / "masks/1.png", np.full((1, 32, 32), 255, np.uint8), origin=None)
    result = satzoo.evaluate(ThresholdPredictor("stub", []), tmp_path, robustness=False)
    assert "1 forged image(s) have no mask, so the pixel metrics exclude them." in result["notes"]
