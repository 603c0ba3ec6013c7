import json
import shutil

import pytest
import yaml

import satzoo
from imagery import RGBN, make_reflectance, write_scene
from model_cases import create_small_model
from satzoo.artifacts.card import Card, read_card
from satzoo.artifacts.fingerprint import compute_weights_digest, get_training_generator_ids
from satzoo.artifacts.predictors import open_predictor
from satzoo.artifacts.registry import find_model
from satzoo.datasets.generator_ids import BUNDLED_GENERATOR_IDS, is_generator_unseen


@pytest.fixture(scope="module")
def forged_directory(tmp_path_factory):
    """A dataset in which no generator has the name that the bundled detector's card gives it."""
    root = tmp_path_factory.mktemp("generator_ids")
    write_scene(root / "scenes/a.tif", make_reflectance(96, 480))
    shutil.copytree(find_model("vit"), root / "copied/1")
    retrained = satzoo.load("vit")
    kernel = next(weight for weight in retrained.trainable_weights if weight.ndim > 1)
    kernel.assign(kernel.numpy() * 1.01)
    retrained.save(root / "retrained.keras")
    config = {
        "source": "scenes",
        "size": 48,
        "tiles_per_scene": 0,
        "images": {split: {"forged": 3, "pristine": 3} for split in ("train", "test")},
        "generators": {
            "clone": {"method": "copy_move"},
            "copied": {"method": "splice", "model": "./copied"},
            "vit": {"method": "splice", "model": "retrained.keras"},
        },
    }
    (root / "forge.yaml").write_text(yaml.safe_dump(config))
    satzoo.forge(root / "forge.yaml", root / "forged")
    return root / "forged"


def get_unseen_statuses(directory, model="detector_rgbn"):
    result = satzoo.evaluate(model, directory, robustness=False, outliner="none")
    (column,) = result["scores"]["auc_by_generator"].values()
    return {generator: estimate["unseen"] for generator, estimate in column.items()}


def test_evaluate_renamed_generators_uses_method_and_weights(forged_directory):
    assert get_unseen_statuses(forged_directory) == {"clone": False, "copied": False, "vit": True}


def test_evaluate_newly_trained_detector_uses_ids_of_its_training_data(forged_directory, tmp_path):
    model = create_small_model("classifier")
    model.compile()
    tiles = satzoo.data.labelled_tiles(forged_directory, size=48, batch_size=2, generators=["vit"])
    model.fit(tiles, steps_per_epoch=1, verbose=0)
    model.save(tmp_path / "model.keras")
    statuses = get_unseen_statuses(forged_directory, tmp_path / "model.keras")
    assert statuses == {"clone": True, "copied": True, "vit": False}


def test_evaluate_manifest_without_digests_identifies_only_bundled_models(forged_directory, tmp_path):
    directory = shutil.copytree(forged_directory, tmp_path / "forged")
    manifest = json.loads((directory / "manifest.json").read_text())
    for record in manifest["generators"].values():
        record.pop("weights_digest", None)
    manifest["settings"]["generators"]["copied"]["model"] = "vit"
    (directory / "manifest.json").write_text(json.dumps(manifest))
    assert get_unseen_statuses(directory) == {"clone": False, "copied": False, "vit": None}


@pytest.mark.parametrize(
    ("generator_id", "training_ids", "expected"),
    [
        ("paste", ["paste", "unknown"], False),
        ("paste", ["inpaint", "splice:unknown"], True),
        ("paste", ["unknown"], None),
        ("splice:a", ["splice:b", "translate:a"], True),
        ("splice:a", ["splice:unknown"], None),
        ("splice:unknown", ["splice:unknown"], None),
        ("splice:unknown", ["paste"], True),
        ("unknown", ["unknown"], None),
        ("unknown", [], True),
    ],
)
def test_is_generator_unseen_partial_ids_returns_none_only_if_ambiguous(generator_id, training_ids, expected):
    assert is_generator_unseen(generator_id, training_ids) is expected


@pytest.mark.parametrize("name", BUNDLED_GENERATOR_IDS)
def test_generator_id_of_release_0_7_matches_weights_unless_retrained(name):
    task = read_card(find_model(name)).task
    is_retrained = task == "translate"
    assert (BUNDLED_GENERATOR_IDS[name] != f"{task}:{compute_weights_digest(name)}") == is_retrained


def test_weights_digest_renamed_and_saved_again_is_unchanged(tmp_path):
    satzoo.load("vit").copy(name="renamed").save(tmp_path / "renamed.keras")
    assert compute_weights_digest(tmp_path / "renamed.keras") == compute_weights_digest("vit")


def test_weights_digest_tflite_without_keras_file_is_none(tmp_path):
    assert compute_weights_digest(find_model("vit") / "model.tflite") == compute_weights_digest("vit")
    assert compute_weights_digest(shutil.copy(find_model("vit") / "model.tflite", tmp_path)) is None


@pytest.mark.parametrize(
    ("detector", "generator"),
    [("detector_rgbn", "igpt"), ("outliner_rgbn", "vit")],
)
def test_training_generator_ids_bundled_detector_are_known(detector, generator):
    generator_ids = get_training_generator_ids(open_predictor(detector).card)
    assert BUNDLED_GENERATOR_IDS[generator] in generator_ids
    assert "unknown" not in generator_ids


def test_load_bundled_detector_stores_generator_ids_in_config():
    assert BUNDLED_GENERATOR_IDS["igpt"] in satzoo.load("outliner_rgbn").get_config()["generator_ids"]


@pytest.mark.parametrize(
    ("method", "detection", "expected"),
    [
        ("Localiser", {"generators": ["copy_move"]}, ("unknown",)),
        ("Localiser", {"generators": []}, ("unknown",)),
        ("Localiser", {"generators": ["clone"], "generator_ids": ["copy_move"]}, ("copy_move",)),
        ("OneClassDetector", {"generators": []}, ()),
    ],
)
def test_training_generator_ids_other_detector_ignores_names(method, detection, expected):
    card_fields = {"task": "detect", "data_kind": "labelled", "bands": RGBN, "halo": 8, "stride": 8}
    card = Card(name="detector_rgbn", method=method, detection=detection, **card_fields)
    assert get_training_generator_ids(card) == expected
