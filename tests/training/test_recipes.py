"""Loading and validating recipes."""

from pathlib import Path

import pytest

from satzoo.training.factory import resolve_model_config
from satzoo.training.recipe import format_recipe_yaml, load_recipe, strip_recipe_paths
from satzoo.utils.errors import InputError
from satzoo.utils.resources import get_resource_directory

BUNDLED_RECIPES = sorted(path.stem for path in get_resource_directory("recipes").glob("*.yaml"))


@pytest.mark.parametrize("name", BUNDLED_RECIPES)
def test_resolved_recipe_survives_a_yaml_round_trip(name, tmp_path):
    recipe = resolve_model_config(load_recipe(name))
    (tmp_path / "recipe.yaml").write_text(format_recipe_yaml(recipe))
    assert resolve_model_config(load_recipe(tmp_path / "recipe.yaml")) == recipe
    assert recipe.name == name


@pytest.mark.parametrize(
    "name", [name for name in BUNDLED_RECIPES if name.endswith("_paper") and "removal" not in name]
)
def test_train_missing_dataset_names_how_to_get_it(name, run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result, source = run_command("train", name), load_recipe(name).data.source
    assert result.exit_code == 1
    assert list(tmp_path.iterdir()) == []
    assert ("SEN12MS" if source == "sen12ms" else f"satzoo data fetch {source}") in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_extends_windows_encodings_merge_with_the_parent(encoding, tmp_path):
    (tmp_path / "données").mkdir()
    (tmp_path / "base.yaml").write_text("name: base\nextends: pix2pix_alps\ntrain: {seed: 7}")
    text = "extends: base.yaml\r\nmodel:\r\n  learning_rate: 1e-4\r\ndata:\r\n  source: données\r\n"
    (tmp_path / "child.yaml").write_bytes(text.encode(encoding))
    recipe = load_recipe(tmp_path / "child.yaml", ["train.steps=5"])
    assert (recipe.name, recipe.train.seed, recipe.train.steps) == ("child", 7, 5)
    assert recipe.model == {"type": "pix2pix", "quantile": [0.5, 0.6], "learning_rate": 1e-4}
    assert Path(recipe.data.source) == tmp_path / "données"


def test_changed_model_type_inherits_only_its_own_keywords(tmp_path):
    path = tmp_path / "parent.yaml"
    model = "{type: localiser, context: full, learning_rate: 0.006, metres: [8, 12.5]}"
    path.write_text(f"model: {model}\ndata: {{source: scenes}}\ntrain: {{steps: 1}}")
    (tmp_path / "child.yaml").write_text(
        "extends: parent.yaml\nmodel: {type: one_class, learning_rate: 0.01}"
    )
    expected = {"type": "one_class", "learning_rate": 0.01, "metres": [8, 12.5]}
    assert load_recipe(tmp_path / "child.yaml").model == expected
    assert load_recipe(path, ["model.type=one_class"]).model == expected | {"learning_rate": 0.006}
    with pytest.raises(InputError, match="'context'"):
        resolve_model_config(load_recipe(tmp_path / "child.yaml", ["model.context=wide"]))


def test_reversed_direction_is_added_to_the_run_name():
    recipe = load_recipe("pix2pix_alps", ["data.direction=winter_to_summer"])
    assert recipe.data.reverse
    assert recipe.run_name == "pix2pix_alps_winter_to_summer"


def test_max_seconds_is_serialized_only_when_set():
    assert "max_seconds" not in load_recipe("pix2pix_alps").model_dump()["train"]
    assert load_recipe("pix2pix_alps", ["train.max_seconds=9"]).model_dump()["train"]["max_seconds"] == 9


def test_strip_recipe_paths_keeps_last_components(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = {
        "data.source": ".",
        "train.start_from": "/a/b/model.keras",
        "train.imagenet_weights": "/a/weights/",
    }
    recipe = strip_recipe_paths(load_recipe("pix2pix_alps", paths))
    actual = recipe.data.source, recipe.train.start_from, recipe.train.imagenet_weights
    assert actual == (tmp_path.name, "model.keras", "weights")


@pytest.mark.parametrize(
    ("override", "pattern"),
    [
        ("train.step=5", "train: .*'step'.*'steps'"),
        ("trian.steps=5", "'trian'.*'train'"),
        ("model.learning_rat=1", "model: .*'learning_rat'.*'learning_rate'"),
        ("model.type=pix2pics", "'pix2pics'.*'pix2pix'"),
        ("model.width=0", "width: Input should be greater than 0"),
        ("model.width=100000", "width: Input should be less than"),
        ("train.steps=many", "steps.*'many'"),
        ("train.steps=true", "steps.*True"),
        ("train.steps", "KEY=VALUE"),
        ("train.max_seconds=0", "max_seconds: Input should be greater than 0"),
        ("train.max_seconds=true", "max_seconds.*True"),
        ("data.direction=spring_to_fall", "must be summer_to_winter or winter_to_summer"),
        ("data.crop=100000", "Lower train.batch_size or data.crop"),
        ("name=../elsewhere", "name: String should match"),
    ],
)
def test_invalid_override_is_named(override, pattern):
    with pytest.raises(InputError, match=pattern):
        resolve_model_config(load_recipe("pix2pix_alps", [override]))


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("extends: invalid.yaml", "extends itself"),
        ("extends: pix2pix_alp", "'pix2pix_alps'"),
        ("train: {steps: 1}\ntrain: {steps: 2}", "line 2: .*'train'"),
        ("train:\n\tsteps: 1", "line 2"),
        ("", r"invalid\.yaml"),
        ("model: !!python/object/apply:print [1]", "could not determine a constructor"),
    ],
)
def test_invalid_recipe_file_is_named(text, pattern, tmp_path):
    (tmp_path / "invalid.yaml").write_text(text)
    with pytest.raises(InputError, match=pattern):
        load_recipe(tmp_path / "invalid.yaml")
