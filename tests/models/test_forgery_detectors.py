from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.ndimage import gaussian_filter

import satzoo
from forgeries import add_forgeries, write_forgeries
from imagery import make_reflectance, write_scene
from model_cases import create_small_model, make_images, perturb_weights, run_serve
from satzoo.artifacts.card import read_card
from satzoo.evaluation import calibration
from satzoo.metrics.calibration import Calibration
from satzoo.models import ForgeryClassifier, Localiser, OneClassDetector, localiser
from satzoo.transforms.degradations import quantize_like, rescale_image


@pytest.fixture
def pristine_validation_images():
    """The pristine images of the validation split of `write_forgeries`."""
    return np.stack([make_reflectance(40, 40, seed=seed) for seed in (10, 12)])


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        *(("localiser", {"context": context}) for context in localiser.VARIANTS),
        ("photo_localiser", {}),
        ("one_class", {}),
    ],
)
def test_window_with_halo_equals_whole_image(method, changes):
    model, image = perturb_weights(create_small_model(method, **changes)), make_reflectance(16, 400)[None]
    if method == "one_class":
        model.nll_moments.assign([1, 3, 10])
    start, stop = 192, 208
    expected = run_serve(model, {"image": image})
    actual = run_serve(model, {"image": image[:, :, start - model.halo : stop + model.halo]})
    for name, block_size in (("probability", 1), ("evidence", 8)):
        interior = actual[name][:, :, model.halo // block_size : -model.halo // block_size]
        columns = slice(start // block_size, stop // block_size)
        np.testing.assert_allclose(interior, expected[name][:, :, columns], rtol=2e-5)


def test_one_class_training_ignores_forgeries_and_scores_both_tails():
    images, masks = add_forgeries(make_images(8, 64))
    model = create_small_model("one_class")
    other_model, other_images = model.copy(), images + masks.max(axis=(1, 2), keepdims=True) * images
    for instance, batch in ((model, images), (other_model, other_images)):
        instance.compile()
        instance.train_step((batch, masks))
    for actual, expected in zip(other_model.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)
    pristine = make_reflectance(64, 64, seed=99)
    noisy = pristine + np.random.default_rng(0).normal(0, 0.05, pristine.shape).astype(np.float32)
    scores = run_serve(model, {"image": np.stack([pristine, gaussian_filter(pristine, (1, 1, 0)), noisy])})[
        "score"
    ]
    assert scores[0] < min(scores[1:])


def test_run_stores_calibration_and_coverage_in_card_and_checkpoint(train_method):
    result = train_method("localiser")
    detection = read_card(Path(result["exports"][0])).detection.model_dump(mode="json")
    assert (detection["generators"], detection["bit_depth"], detection["metres"]) == (["blur"], 16, [8, 12.5])
    assert result["scores"]["false_alarms"]["detector_rgbn"]["share_of_images"]["value"] == 0
    checkpoint = np.load(Path(result["run"], "checkpoint.npz"))
    assert [*detection["calibration"].values()] in [checkpoint[name].tolist() for name in checkpoint]


def test_one_class_run_lists_no_generators(train_method):
    assert read_card(Path(train_method("one_class")["exports"][0])).detection.generators == ()


def test_fit_adopts_coverage_and_resets_calibration(tmp_path, pristine_validation_images):
    model, dataset_directory = create_small_model("one_class"), write_forgeries(tmp_path)
    satzoo.calibrate(model, dataset_directory)
    assert run_serve(model, {"image": pristine_validation_images})["score"].max() < 0.5
    model.compile()
    model.fit(
        satzoo.data.labelled_tiles(dataset_directory, size=32, batch_size=2), steps_per_epoch=1, verbose=0
    )
    detection = model.copy().get_card_fields()["detection"]
    assert detection["calibration"] is None
    assert detection["metres"] == pytest.approx([9.09, 11], abs=0.05)


@pytest.mark.parametrize(
    ("model_class", "config", "expected_names", "expected_ids"),
    [
        (Localiser, {}, ["new"], ["paste"]),
        (Localiser, {"generators": ["old"], "generator_ids": ["copy"]}, ["new", "old"], ["copy", "paste"]),
        (Localiser, {"generators": ["old"]}, ["new", "old"], ["paste", "unknown"]),
        (OneClassDetector, {}, [], []),
    ],
)
def test_merge_coverage_accumulates_generators(model_class, config, expected_names, expected_ids):
    data_coverage = {"generators": ["new"], "generator_ids": ["paste"], "bit_depth": 16, "metres": [9, 11]}
    actual = model_class.merge_coverage({"bit_depth": 8, "metres": None} | config, data_coverage)
    assert actual == {
        "generators": expected_names,
        "generator_ids": expected_ids,
        "bit_depth": 8,
        "metres": [9, 11],
    }


def test_fit_without_dataset_spec_adds_unknown_generator():
    model = create_small_model("classifier", generators=["old"], generator_ids=["copy"])
    model.compile(run_eagerly=True)
    model.fit(*add_forgeries(make_images()), verbose=0)
    assert model.copy().get_card_fields()["detection"]["generator_ids"] == ("copy", "unknown")


@pytest.mark.parametrize(("size", "evidence_weight"), [(32, 1), (120, 3), (200, 3)])
def test_uniform_evidence_has_same_score_in_model_and_detect(tmp_path, size, evidence_weight):
    model, image = create_small_model("localiser", broad_weight=3.0), make_reflectance(size, size)
    head = model.network.layers[-1]
    head.set_weights([0 * head.kernel.numpy(), np.zeros(4)])  # The evidence is 0.7 everywhere.
    model.set_calibration(Calibration(bar=1, growth=0.5, slope=1, pixels=120**2))
    expected = pytest.approx(1 / (1 + 1 / (evidence_weight * 0.7)), abs=1e-4)
    assert run_serve(model, {"image": image[None]})["score"] == expected
    assert satzoo.detect(write_scene(tmp_path / "a.tif", image), model=model)[0]["score"] == expected


def test_calibration_with_broad_weight_raises_threshold(tmp_path, pristine_validation_images):
    model, dataset_directory = create_small_model("localiser"), write_forgeries(tmp_path)
    broad_model = model.copy(broad_weight=100.0)
    assert (
        satzoo.calibrate(broad_model, dataset_directory).bar
        > 2 * satzoo.calibrate(model, dataset_directory).bar
    )
    assert run_serve(broad_model, {"image": pristine_validation_images})["score"].max() < 0.5


def test_calibration_fits_one_threshold_per_compression_level(tmp_path, monkeypatch):
    # The pristine evidence is 1 to 200 without JPEG and half of that at a high quality. A low one is rare.
    pristine = [(value / (1 + index), 64, "none", index) for index in (0, 1) for value in range(1, 201)]
    forged = [(value, 64, "local", index) for index in (0, 1) for value in (50, 150, 250, 350)]
    rows = [*pristine, (1, 64, "none", 2), *forged, (500, 64, "whole", 2)]
    table = calibration._EvidenceTable(*map(np.array, zip(*rows, strict=True)))
    monkeypatch.setattr(calibration, "_measure_evidence", lambda *_: table)
    model = create_small_model("photo_localiser", ["red", "green", "blue"], bit_depth=8)
    pooled_threshold = satzoo.calibrate(model, write_forgeries(tmp_path, band_count=3, dtype="uint8")).bar
    levels = model.copy().get_card_fields()["detection"]["compression_levels"]
    assert [level["bar"] for level in levels] == pytest.approx([200.2, 100.1, pooled_threshold], abs=0.01)
    assert [level["local_recall"] for level in levels] == [0.5, 0.75, None]
    assert [level["whole_recall"] for level in levels] == [None, None, 1]


@pytest.mark.parametrize("step", ["resize", "reprojection", "jpeg2000"])
def test_calibration_threshold_covers_processed_pristine_images(
    step, tmp_path, monkeypatch, pristine_validation_images
):
    """`step` is replaced by an enlargement, which raises the evidence, and the others by the identity."""
    zoom = {"resize": 1, "reprojection": 1, "jpeg2000": 1, step: 1.5}
    monkeypatch.setattr(calibration, "ZOOM_FACTORS", (zoom["resize"],))
    monkeypatch.setattr(
        calibration,
        "reproject_randomly",
        lambda image, *_: (rescale_image(image, zoom["reprojection"]), None),
    )
    monkeypatch.setattr(
        calibration, "compress_jpeg2000_randomly", lambda image, _: rescale_image(image, zoom["jpeg2000"])
    )
    model = create_small_model("one_class")
    model.compile()
    model.train_step(add_forgeries(make_images(8, 64)))
    threshold = satzoo.calibrate(model, write_forgeries(tmp_path)).bar
    resized = np.stack(
        [quantize_like(rescale_image(image, 1.5), image) for image in pristine_validation_images]
    )
    original_evidence, resized_evidence = (
        run_serve(model, {"image": images})["evidence"].max()
        for images in (pristine_validation_images, resized)
    )
    assert original_evidence < resized_evidence
    assert resized_evidence == pytest.approx(threshold, rel=0.03)


@pytest.mark.parametrize(("context", "mean_weight"), [("wide", 1), ("full", 1 + 8 * 4 / 32)])
def test_localiser_pixel_loss_weights_mask_border_by_context(context, mean_weight, monkeypatch):
    model, masks = create_small_model("localiser", context=context), np.zeros((1, 32, 32, 1), np.float32)
    masks[:, :, 16:] = 1
    monkeypatch.setattr(Localiser, "compute_logits", lambda *_: tf.zeros(masks.shape))
    losses, _ = model.compute_losses((tf.zeros((1, 32, 32, 4)), tf.constant(masks)), training=False)
    assert float(losses["pixels"]) == pytest.approx(mean_weight * np.log(2), rel=1e-5)


def test_cnn_baseline_matches_paper():
    model = ForgeryClassifier(network="cnn")
    assert len([*model.network.layers[1:], model.head]) == 10
    assert float(model.create_default_optimizer().learning_rate) == pytest.approx(1e-3)
    assert not model.needs_imagenet_weights


def test_mobilenet_baseline_matches_paper():
    model = ForgeryClassifier(network="mobilenetv2")
    assert isinstance(model.create_default_optimizer(), keras.optimizers.RMSprop)
    assert model.needs_imagenet_weights
