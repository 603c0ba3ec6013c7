"""The examples of docs/custom.md, on small synthetic scenes."""

import re
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest
import rasterio
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from imagery import make_reflectance, write_numbers, write_scene
from satzoo.artifacts.card import read_card
from satzoo.datasets.forged import open_forged
from satzoo.datasets.registry import locate_dataset
from satzoo.training.recipe import load_recipe
from satzoo.workflows.finalize import create_data_module

PAGE = (Path(__file__).parent.parent / "docs/custom.md").read_text(encoding="utf-8")
FAST_TRAINING = (
    "--set=train.steps=2 --set=train.batch_size=2 --set=train.validations=0 --set=data.crop=24 "
    "--set=model.type=pix2pixhd --set=model.width=2 --set=model.discriminator_filters=[2,2]"
)


def list_examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_rgb_to_nir_commands_train_translate_and_score(run_command):
    for seed, split in enumerate(("train", "test")):
        scene = make_reflectance(40, 64, seed=seed)
        write_scene(f"pairs/{split}A/site.tif", scene[..., :3])
        write_scene(f"pairs/{split}B/site.tif", scene[..., 3:], offset=-0.1)
    for line in list_examples("sh")[0].splitlines():
        result = run_command(*shlex.split(f"{line} {FAST_TRAINING}" if " train " in line else line)[1:])
        assert result.exit_code == 0, result.stderr

    card = read_card(Path("exported/rgb_to_nir/1"))
    assert (card.bands, card.target_bands) == (("red", "green", "blue"), ("nir",))
    with rasterio.open("nir.tif") as output:
        assert (output.descriptions, output.dtypes, output.offsets) == (("nir",), ("uint16",), (-0.1,))
        error = np.abs(output.read(1) * 1e-4 - 0.1 - scene[..., 3]).mean()
    table_mae = re.search(r"\| mae \| ([\d.]+) \|", Path("scores.md").read_text())[1]
    assert float(table_mae) == pytest.approx(error, abs=2e-4)
    events = EventAccumulator("logs/rgb_to_nir/train").Reload().Scalars("mae")
    assert [event.step for event in events] == [1, 2]


def test_elevation_recipe_samples_meters():
    write_scene("terrain/imagery/site.tif", make_reflectance(64, 96))
    write_numbers("terrain/elevation/site.tif", np.full((1, 64, 96), 1234, np.int16))
    Path("recipe.yaml").write_text(list_examples("yaml")[0])
    source, target = (
        create_data_module(load_recipe("recipe.yaml"), Path("terrain")).create_train_source().get_batch(0)
    )
    assert source.shape[-1] == 4
    np.testing.assert_array_equal(target, np.full((*source.shape[:3], 1), 1234))


def test_own_networks_learn_classes_and_export_them():
    backscatter = 10 * np.log10(make_reflectance(48, 56, 2)).transpose(2, 0, 1)
    cover = np.where(backscatter[:1] > np.median(backscatter[0]), 40, 0).astype(np.uint8)
    write_numbers("scenes/radar/site.tif", backscatter, ["VV", "VH"])
    write_numbers("scenes/cover/site.tif", cover)
    namespace = {}
    exec(list_examples("python")[0], namespace)

    assert read_card(namespace["export_directory"]).units == "dB to class"
    with rasterio.open("cover.tif") as output:
        predicted = output.read()
    assert predicted.dtype == np.uint8
    assert (predicted == cover).mean() > 0.8
    assert list(Path("logs/train").glob("events.out.tfevents.*"))


def test_forge_example_uses_function_and_model_file():
    write_scene("scenes/site.tif", make_reflectance(140, 140))
    keras.Sequential([keras.Input((None, None, 4)), keras.layers.Rescaling(0.5)]).save("mine.keras")
    Path("forge.yaml").write_text(list_examples("yaml")[1].replace("200", "2"))
    exec(list_examples("python")[1], {})
    counts = open_forged("datasets/noise").manifest.count_samples()["train"]
    assert counts == {"places": 1, "real": 2, "mine": 1, "noise": 1, "real_pixels": 1}


def test_bundled_recipe_pairs_sample_with_itself():
    recipe = load_recipe("rgb_to_nir")
    module = create_data_module(recipe, locate_dataset(recipe.data.source))
    assert str(module.train_data[0].band_mapping) == "[red, green, blue] to [nir]"
