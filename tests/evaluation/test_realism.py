import keras
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.metrics.pairwise import cosine_similarity

import satzoo
from imagery import RGBN, make_reflectance, write_scene
from model_cases import simulate_winter
from satzoo.datasets.layouts import open_domain_datasets
from satzoo.evaluation import realism
from satzoo.evaluation.data import EvaluationData
from satzoo.metrics.kid import compute_kid
from satzoo.rasters import FROM_METADATA
from satzoo.utils.errors import InputError
from stub_predictor import StubPredictor


@pytest.fixture(autouse=True)
def stub_network(monkeypatch):
    """Its features are the mean color and the mean gradient."""
    rgb = keras.Input((64, 64, 3))
    gradient = 20 * keras.ops.abs(rgb[:, 1:] - rgb[:, :-1])
    features = keras.ops.mean(keras.ops.concatenate([rgb[:, 1:], gradient], -1), (1, 2))
    monkeypatch.setattr(realism, "_build_feature_network", lambda _: keras.Model(rgb, features))


def write_seasons(root, size=192):
    for seed, split in enumerate(("train", "test")):
        summer = make_reflectance(size, size, seed=seed)
        write_scene(root / split / "summer/a.tif", summer)
        write_scene(root / split / "winter/a.tif", simulate_winter(summer))
    return root


def test_kid_equals_the_unbiased_estimator():
    first, second = np.split(np.random.default_rng(0).normal(size=(7, 5)), [3])
    kernel = (1 + cosine_similarity(np.vstack([first, second]))) ** 3
    within_first, within_second = (kernel[:3, :3].sum() - 3 * 8) / 6, (kernel[3:, 3:].sum() - 4 * 8) / 12
    assert compute_kid(first, second) == pytest.approx(
        within_first + within_second - 2 * kernel[:3, 3:].mean()
    )


@pytest.mark.parametrize("reverse", [False, True])
def test_kid_of_a_translator_that_copies_equals_that_of_its_input(tmp_path, reverse):
    fields = {"task": "translate", "data_kind": "paired", "domains": ("summer", "winter"), "reverse": reverse}
    translator = StubPredictor(lambda image: image, **fields)
    table = satzoo.evaluate(translator, write_seasons(tmp_path), kid=True)["scores"]["realism"]
    assert table["model"] == pytest.approx(table["input"])
    assert table["input"]["tiles"] == 9
    assert table["input"]["kid"] > 20 * abs(table["other_real_scenes"]["kid"])


def test_kid_of_a_paired_translator_includes_unpaired_scenes(tmp_path):
    write_scene(write_seasons(tmp_path) / "test/summer/b.tif", make_reflectance(64, 128))
    fields = {"task": "translate", "data_kind": "paired", "domains": ("summer", "winter")}
    result = satzoo.evaluate(StubPredictor(lambda image: image, **fields), tmp_path, kid=True)
    assert result["scores"]["realism"]["model"]["tiles"] == 9 + 2


def test_kid_of_a_blurring_splicer_exceeds_that_of_real_scenes(tmp_path):
    for seed, split in enumerate(("train", "test")):
        write_scene(tmp_path / split / "a.tif", make_reflectance(256, 256, seed=seed))
    splicer = StubPredictor(
        lambda image: gaussian_filter(image, (0, 2, 2, 0)), task="splice", data_kind="single"
    )
    data = EvaluationData(
        *(
            open_domain_datasets([tmp_path / split], "single", False, RGBN, FROM_METADATA)
            for split in ("test", "train")
        )
    )
    table = realism.evaluate_realism(splicer, data, None)
    assert table["model"]["tiles"] == 8
    assert table["model"]["kid"] > 20 * abs(table["other_real_scenes"]["kid"])


def test_kid_with_too_few_tiles_raises(tmp_path):
    translator = StubPredictor(
        simulate_winter, task="translate", data_kind="paired", domains=("summer", "winter")
    )
    with pytest.raises(InputError, match="tiles of 64 px"):
        satzoo.evaluate(translator, write_seasons(tmp_path, 70), kid=True)


def test_kid_of_a_removal_model_raises():
    with pytest.raises(InputError, match="--kid requires a model"):
        satzoo.evaluate("remover", "sierra", kid=True)
