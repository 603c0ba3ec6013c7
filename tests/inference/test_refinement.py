"""Refinement of probability maps by the `--outliner` model."""

import json

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st

from bright import BrightnessDetector
from imagery import RGBN, make_reflectance, write_scene
from satzoo import detect, evaluate
from satzoo.inference.detection import refinement, selection
from satzoo.inference.detection.refinement import apply_refinements, compute_refinements, refine_map
from satzoo.rasters import Grid, tile_windows
from satzoo.utils.errors import InputError


class StubRefiner(BrightnessDetector):
    """Also detects the darker border of an edit, and records the size of each input."""

    def __init__(self, name="stub_refiner", **card_fields):
        super().__init__(name, **card_fields)
        self.input_sizes = []

    def __call__(self, image):
        self.input_sizes.append(image.shape[1:3])
        return super().__call__(image + 0.1)


class ScoringDetector(BrightnessDetector):
    """Adds the `score` output that `evaluate` reads."""

    def __call__(self, image):
        outputs = super().__call__(image)
        return outputs | {"score": self.card.calibration.compute_score(outputs["evidence"].max()[None], 0)}


def make_edited_image(corners, shape=(400, 600), size=32):
    """Return an image with square edits. Each has a 4 px border that only `StubRefiner` detects."""
    image = make_reflectance(*shape).clip(max=0.5)
    for top, left in corners:
        image[top - 4 : top + size + 4, left - 4 : left + size + 4] = 0.65
        image[top : top + size, left : left + size] = 0.9
    return image


def detect_with_map(scene, **options):
    map_path = scene.with_name("map.tif")
    (result,) = detect(
        scene, model=BrightnessDetector(), checks="detector", map=map_path, overwrite=True, **options
    )
    with rasterio.open(map_path) as dataset:
        return result, dataset.read(1)


@pytest.mark.parametrize("window_size", [64, 1024])
def test_detect_with_refiner_changes_map_only_around_candidates(tmp_path, window_size):
    image, valid = make_edited_image([(8, 8), (240, 240), (240, 352), (364, 564)]), np.ones((400, 600), bool)
    image[100:120, 500:520] = 0.65
    valid[250:260, 200:250] = False
    scene, regions = write_scene(tmp_path / "a.tif", image, nodata=0, valid=valid), tmp_path / "a.geojson"
    result, probability = detect_with_map(
        scene, outliner=StubRefiner(), regions=regions, window_size=window_size
    )
    expected = np.where(valid, image[..., 0] > 0.6, np.nan)
    expected[100:120, 500:520] = 0
    np.testing.assert_allclose(probability, expected, atol=1e-5)
    areas = sorted(feature["properties"]["pixels"] for feature in json.loads(regions.read_text())["features"])
    assert areas == [1600 - 10 * 14, 1600, 1600, 1600]
    assert result == detect_with_map(scene)[0]


def test_detect_refiner_runs_only_for_requested_map_of_small_candidate(tmp_path):
    refiner, edited = StubRefiner(), write_scene(tmp_path / "edited.tif", make_edited_image([(200, 200)]))
    detect(edited, model=BrightnessDetector(), checks="detector", outliner=refiner)
    detect_with_map(write_scene(tmp_path / "pristine.tif", make_edited_image([])), outliner=refiner)
    large = write_scene(tmp_path / "large.tif", make_edited_image([(16, 16)], size=352))
    assert detect_with_map(large, outliner=refiner)[1].sum() == 352**2
    assert refiner.input_sizes == []
    detect(
        edited,
        model=BrightnessDetector(),
        checks="detector",
        outliner=refiner,
        report=tmp_path / "report.html",
    )
    assert refiner.input_sizes == 4 * [(176, 176)]
    assert "stub_refiner was trained on" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("forged_count", "expected_count"), [(0, 2), (3, 3), (5, 4)])
def test_compute_refinements_count_is_clipped_forged_count(forged_count, expected_count, monkeypatch):
    monkeypatch.setattr(refinement, "MIN_REFINEMENT_COUNT", 2)
    monkeypatch.setattr(refinement, "MAX_REFINEMENT_COUNT", 4)
    scores = np.zeros((10, 200))
    scores[5, 10::20] = np.linspace(0.1, 0.2, 10) + 0.5 * (np.arange(10) >= 10 - forged_count)
    refinements = compute_refinements(
        StubRefiner(), scores, 8, lambda window: make_reflectance(window.height, window.width), Grid(80, 1600)
    )
    expected_columns = [8 * (190 - 20 * rank) - 64 for rank in range(expected_count)]
    assert [item.window.col_off for item in refinements] == expected_columns


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 300), st.integers(1, 300), st.integers(20, 200), st.integers(0, 99))
def test_apply_refinements_any_window_is_smooth_and_equals_whole_scene(height, width, window_size, seed):
    grid, zeros = Grid(height, width), np.zeros((height, width), np.float32)
    is_candidate = np.random.default_rng(seed).random((-(-height // 8), -(-width // 8))) < 0.005
    refinements = compute_refinements(
        StubRefiner(), is_candidate * 1.0, 8, lambda window: zeros[window.toslices()][..., None] + 1, grid
    )
    expected = apply_refinements(zeros, grid.full_window, refinements)
    assert expected[::8, ::8][is_candidate] == pytest.approx(1, abs=1e-5)
    assert max(np.abs(np.diff(expected, axis=axis)).max(initial=0) for axis in (0, 1)) < 0.13
    for window in tile_windows(height, width, window_size):
        slices = window.toslices()
        np.testing.assert_array_equal(apply_refinements(zeros[slices], window, refinements), expected[slices])


def test_compute_refinements_shifted_prediction_is_averaged_over_four_flips():
    class ShiftingRefiner(StubRefiner):
        def __call__(self, image):
            return super().__call__(np.roll(image, (1, 2), axis=(1, 2)))

    image, expected = np.zeros((16, 24, 4), np.float32), np.zeros((16, 24))
    image[5, 7], expected[np.ix_([4, 6], [5, 9])] = 1, 0.25
    (actual,) = compute_refinements(ShiftingRefiner(), np.ones((2, 3)), 8, lambda _: image, Grid(16, 24))
    np.testing.assert_array_equal(actual.probability, expected)


def test_refine_map_increases_probability_only_near_confident_pixels():
    class IdentityRefiner(StubRefiner):
        def __call__(self, image):
            return {"probability": image[..., :1]}

    image, probability = np.full((8, 40, 1), 0.7, np.float32), np.full((8, 40), 0.1, np.float32)
    image[:, :10], probability[:, 30:] = 1, 0.9
    actual = refine_map(
        IdentityRefiner(), BrightnessDetector().card, image, probability, np.full((1, 5), 3.0)
    )
    np.testing.assert_allclose(actual[0], np.repeat([1, 0.7, 0.1, 0.7], [10, 4, 16, 10]), atol=0.005)


@pytest.mark.parametrize(
    ("options", "expected_size"),
    [
        ([], 40),
        (["--model", "detector_rgbn"], 40),
        (["--outliner", "none"], 32),
        (["--model", "./custom"], 32),
        (["--model", "./custom", "--outliner", "outliner_rgbn"], 40),
    ],
)
def test_detect_command_default_refiner_applies_only_to_bundled_detector(
    options, expected_size, tmp_path, monkeypatch, run_command
):
    def open_stub(name, task=None):
        return StubRefiner() if name == "outliner_rgbn" else BrightnessDetector()

    monkeypatch.setattr(selection, "open_predictor", open_stub)
    scene = write_scene(tmp_path / "a.tif", make_edited_image([(40, 40)], (120, 120)))
    run_command("detect", scene, "--map", tmp_path / "map.tif", *options)
    with rasterio.open(tmp_path / "map.tif") as dataset:
        assert (dataset.read(1) > 0.5).sum() == expected_size**2


def test_detect_incompatible_refiner_raises(tmp_path):
    scene, classifier = write_scene(tmp_path / "a.tif", make_reflectance(40, 40)), StubRefiner()
    classifier.card.halo = 0
    for refiner, message in (
        (StubRefiner(bands=RGBN[:3]), "for the bands"),
        (classifier, "no probability map"),
    ):
        with pytest.raises(InputError, match=message):
            detect(scene, model=BrightnessDetector(), checks="detector", outliner=refiner)


def test_evaluate_refiner_with_generator_raises(tmp_path):
    with pytest.raises(InputError, match="--outliner"):
        evaluate("summer_to_winter", tmp_path, outliner=StubRefiner())


def test_evaluate_with_refiner_scores_refined_map(tmp_path):
    image = make_edited_image([(40, 40)], (120, 120))
    write_scene(tmp_path / "fake/a.tif", image)
    write_scene(tmp_path / "masks/a.tif", 1.0 * (image[..., :1] > 0.6), None, dtype="uint8")
    write_scene(tmp_path / "real/b.tif", make_edited_image([], (120, 120)))
    detector = ScoringDetector("detector")
    results = [
        evaluate(detector, tmp_path, outliner=refiner, robustness=False) for refiner in (None, StubRefiner())
    ]
    ious = [result["scores"]["detection"]["detector"]["pixel_iou"]["value"] for result in results]
    assert ious == pytest.approx([32**2 / 40**2, 1])
    assert any("stub_refiner" in note for note in results[1]["notes"])
