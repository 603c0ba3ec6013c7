"""`data.groups` and `data.unpaired`. Each scene is constant, so that a crop identifies it."""

from collections import Counter

import numpy as np
import pytest

from imagery import write_scene
from satzoo.models import METHODS
from satzoo.training.data_modules import create_scene_module
from satzoo.training.factory import resolve_model_config
from satzoo.training.recipe import load_recipe
from satzoo.utils.errors import InputError

PERCENT_BY_NAME = {
    "summer/l1c/pair": 1,
    "winter/l1c/pair": 2,
    "summer/l1c/forest": 3,
    "winter/l1c/snow": 4,
    "summer/L2A/forest": 5,
    "winter/L2A/snow": 6,
}
ROW_COUNT = 300


@pytest.fixture
def root(tmp_path):
    for name, percent in PERCENT_BY_NAME.items():
        write_scene(tmp_path / f"{name}.tif", np.full((16, 16, 4), percent / 100))
    return tmp_path


def measure_row_fractions(root, recipe_name, **data_config):
    """Return the fraction of each (first percent, second percent, group index, is aligned)."""
    overrides = {f"data.{key}": value for key, value in data_config.items()}
    recipe = load_recipe(recipe_name, overrides | {"data.crop": 16, "train.batch_size": ROW_COUNT})
    module = create_scene_module(recipe, root, METHODS[recipe.model["type"]])
    first, second, *labels = (array[:, 0, 0, 0] for array in module.create_train_source().first_batch)
    rows = np.transpose([100 * first, 100 * second, *labels]).round().astype(int).tolist()
    return {row: count / ROW_COUNT for row, count in Counter(map(tuple, rows)).items()}


def test_paired_rows_are_mixed_with_unpaired_rows_of_one_group(root, caplog):
    expected = {(1, 2, 0, 1): 0.2, (3, 4, 0, 0): 0.4, (5, 6, 1, 0): 0.4}
    assert measure_row_fractions(root, "summer_to_winter", unpaired=0.8) == pytest.approx(expected, abs=0.08)
    assert "Skipped" not in caplog.text


def test_reversed_direction_swaps_paired_and_unpaired_rows(root):
    assert measure_row_fractions(root, "winter_to_summer").keys() == {
        (2, 1, 0, 1),
        (4, 3, 0, 0),
        (6, 5, 1, 0),
    }


def test_unpaired_domains_are_sampled_within_a_group(root):
    fractions = measure_row_fractions(root, "vegetation_and_barren", domains=["summer", "winter"])
    expected = {(first, second, 0, 0): 1 / 6 for first in (1, 3) for second in (2, 4)} | {(5, 6, 1, 0): 1 / 3}
    assert fractions == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize(
    ("deleted_pattern", "groups", "message"),
    [
        ("nothing", ["l1c"], r"forest.tif is in none of data.groups=\['l1c'\]"),
        ("winter/L2A/*", ["l1c", "l2a"], "winter has no unpaired scene of the group l2a"),
        ("winter/*/snow.tif", [], "Every scene in .*winter is paired"),
    ],
)
def test_incomplete_layout_is_named(root, deleted_pattern, groups, message):
    for path in root.glob(deleted_pattern):
        path.unlink()
    with pytest.raises(InputError, match=message):
        measure_row_fractions(root, "summer_to_winter", groups=groups)


@pytest.mark.parametrize(
    ("recipe_name", "override", "message"),
    [
        ("pix2pix_alps", "data.groups=[l1c]", "require model.architecture=residual"),
        ("vegetation_and_barren", "data.unpaired=0.5", "all rows of cyclegan are unpaired"),
    ],
)
def test_keys_that_the_model_would_ignore_are_rejected(recipe_name, override, message):
    with pytest.raises(InputError, match=message):
        resolve_model_config(load_recipe(recipe_name, [override]))
