import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import yaml
from rasterio.windows import Window
from scipy.ndimage import binary_erosion

import satzoo
from imagery import RGBN, make_reflectance, write_scene
from satzoo.artifacts.card import Card
from satzoo.artifacts.fingerprint import compute_weights_digest
from satzoo.datasets.forged import ForgedDataset, open_forged, select_comparison_samples
from satzoo.rasters import open_raster
from satzoo.synthesis import methods
from satzoo.synthesis.builder import SampleBuilder
from satzoo.synthesis.config import read_forge_settings
from satzoo.utils.errors import InputError

CLASSICAL_GENERATORS = {name: {"method": name} for name in ("copy_move", "paste", "inpaint", "real_pixels")}
SPLITS = ("train", "validation", "test")
TRANSLATOR_CARD = {"task": "translate", "data_kind": "paired", "domains": ("summer", "winter")}


class ForgeRun(NamedTuple):
    directory: Path
    result: dict
    dataset: ForgedDataset


def write_scenes(directory, names, size=72, first_index=0, **scene_options):
    """Write scenes 100 km apart that alternate between the two Sentinel-2 offsets."""
    for index, name in enumerate(names, first_index):
        origin, offset = (500_000, 5_000_000 + 100_000 * index), -0.1 * (index % 2)
        reflectance = make_reflectance(size, size, seed=index)
        write_scene(directory / f"{name}.tif", reflectance, origin=origin, offset=offset, **scene_options)


def write_config(directory, image_count=3, **settings):
    defaults = {
        "source": "scenes",
        "size": 32,
        "tiles_per_scene": 0,
        "images": {split: {"forged": image_count, "pristine": image_count} for split in SPLITS},
        "generators": CLASSICAL_GENERATORS,
    }
    path = directory / "config.yaml"
    path.write_text(yaml.safe_dump(defaults | settings))
    return path


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


def read_source_window(sample, scene_directory):
    with open_raster(scene_directory / sample.source) as scene:
        return scene.read(Window(*sample.window)).reflectance


@pytest.fixture
def stub_predictor(monkeypatch, tmp_path):
    """Return a function that replaces every model with `generate` and returns a path for `model`."""

    def install_stub(generate, **card_fields):
        def predict(**inputs):
            return {"generated": generate(**inputs)}

        predict.card = Card(
            **{"name": "stub", "method": "-", "bands": RGBN, "halo": 8, "stride": 1} | card_fields
        )
        monkeypatch.setattr(methods, "open_predictor", lambda *_, **__: predict)
        (tmp_path / "stub.tflite").touch()
        return "stub.tflite"

    return install_stub


@pytest.fixture(scope="module")
def forge_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("forged")
    write_scenes(directory / "scenes", [*(f"train/{name}" for name in "abcde"), "test/f", "test/g"])
    write_scenes(directory / "scenes", ["train/coarse"], first_index=9, resolution=100)
    write_scenes(directory / "scenes", ["test/duplicate"])
    write_scenes(directory / "scenes", ["train/generated"], first_index=10, tags={"SATZOO_MODEL": "igpt"})
    splits = {"train": 3, "validation": 2}
    config = write_config(directory, 6, metres=[9, 11], tiles_per_scene=9, splits=splits, terms="CC0")
    return ForgeRun(directory, satzoo.forge(config, directory / "out"), open_forged(directory / "out"))


def test_forge_reports_sample_counts(forge_run):
    expected = {"places": 2, "real": 6, "tiles": 8} | dict.fromkeys(CLASSICAL_GENERATORS, 2)
    assert forge_run.result["scores"]["images"]["test"] == expected


def test_forge_changes_only_masked_pixels(forge_run):
    directory, _, dataset = forge_run
    for sample in dataset.samples:
        difference = dataset.read(sample).reflectance - read_source_window(sample, directory / "scenes")
        is_changed, mask = np.abs(difference).max(axis=-1) > 1e-6, dataset.read_mask(sample)
        assert not is_changed[~mask].any()
        assert mask.any() == sample.is_forged
        assert sample.licence == "CC0"
        if sample.is_forged:
            assert is_changed[mask].mean() > 0.95


def test_forge_keeps_scenes_and_donors_in_one_split(forge_run):
    split_by_source = {sample.source: sample.split for sample in forge_run.dataset.samples}
    for sample in forge_run.dataset.samples:
        assert split_by_source[sample.source] == sample.split
        assert split_by_source.get(sample.donor, sample.split) == sample.split
        assert (sample.split == "test") == sample.source.startswith("test/")
        if sample.generator == "paste":
            assert sample.donor != sample.source


def test_forge_skips_unusable_scenes_with_reason(forge_run):
    expected = {
        "train/coarse.tif": "100 m",
        "test/duplicate.tif": "overlaps",
        "train/generated.tif": "generated",
    }
    assert forge_run.result["skipped"].keys() == expected.keys()
    for name, reason in expected.items():
        assert reason in forge_run.result["skipped"][name]


def test_forge_tags_forgeries_and_writes_uniform_files(forge_run):
    _, result, dataset = forge_run
    file_properties = set()
    for sample in dataset.samples:
        with open_raster(dataset.root / sample.path) as image:
            assert ("SATZOO_MODEL" in image.tags) == sample.is_forged
            file_properties.add(
                (image.path.stat().st_size, image.dtype, image.scales, image.offsets, image.nodata)
            )
    assert len(file_properties) == 1
    assert {auc["value"] for auc in result["scores"]["auc_of_shortcuts"]["file_properties"].values()} == {0.5}


def test_forge_after_interruption_resumes_to_identical_files(forge_run, tmp_path, monkeypatch):
    config, build_sample, started_specs = forge_run.directory / "config.yaml", SampleBuilder.build_sample, []

    def build_sample_or_interrupt(builder, spec):
        started_specs.append(spec)
        if len(started_specs) == 20:
            raise KeyboardInterrupt
        return build_sample(builder, spec)

    monkeypatch.setattr(SampleBuilder, "build_sample", build_sample_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        satzoo.forge(config, tmp_path / "out", workers=1)
    assert not (tmp_path / "out").exists()
    first_run_count = len(started_specs)
    satzoo.forge(config, tmp_path / "out", workers=3)
    assert len(started_specs) - first_run_count == len(forge_run.dataset.samples) - 19
    assert read_files(tmp_path / "out") == read_files(forge_run.dataset.root)


def test_forge_with_other_settings_requires_overwrite(forge_run):
    with pytest.raises(InputError, match="--overwrite"):
        satzoo.forge(forge_run.directory / "config.yaml", forge_run.dataset.root, overrides=["seed=1"])


def test_forge_overwrite_deletes_old_samples_and_keeps_user_files(forge_run, tmp_path):
    output_directory = shutil.copytree(forge_run.dataset.root, tmp_path / "out")
    user_files = {Path("notes.txt"): b"notes", Path("test/fake/extra.tif"): b"raster"}
    for path, content in user_files.items():
        (output_directory / path).write_bytes(content)
    overrides = ["seed=1", "images={train: {forged: 3, pristine: 3}}", "tiles_per_scene=0"]

    satzoo.forge(forge_run.directory / "config.yaml", output_directory, overrides=overrides, overwrite=True)

    files = read_files(output_directory)
    dataset_paths = {*map(Path, open_forged(output_directory).manifest.list_files()), Path("manifest.json")}
    assert {path: content for path, content in files.items() if path not in dataset_paths} == user_files


def test_whole_translation_uses_source_domain_and_compares_with_target_domain(tmp_path, stub_predictor):
    scene_names = [f"{domain}/{domain}{index}" for domain in ("green", "snow") for index in range(3)]
    write_scenes(tmp_path / "scenes", scene_names)
    model = stub_predictor(lambda image: image + 0.5, training_data="the folder scenes", **TRANSLATOR_CARD)
    generators = {
        "whole": {"method": "translate", "model": model, "whole": True},
        "local": {"method": "translate", "model": model},
    }
    config = write_config(tmp_path, 6, generators=generators, domains={"summer": "green", "winter": "snow"})

    result, dataset = satzoo.forge(config, tmp_path / "out"), open_forged(tmp_path / "out")

    samples = dataset.select("test")
    compared = [samples[index] for index in np.flatnonzero(select_comparison_samples(samples)["whole"])]
    assert {(sample.role, sample.domain) for sample in compared} == {("fake", "green"), ("real", "snow")}
    forgery = next(sample for sample in samples if sample.extent == "whole")
    expected = read_source_window(forgery, tmp_path / "scenes") + 0.5
    assert dataset.read(forgery).reflectance == pytest.approx(expected, abs=1e-4)
    assert result["scores"]["auc_of_shortcuts"]["mean_colour"]["whole"]["value"] == 1
    assert any("training data of local, whole" in note for note in result["notes"])


def test_local_translation_compares_with_pristine_crops_of_similar_color(tmp_path, stub_predictor):
    brightness_ramp = np.linspace(-0.015, 0.17, 96)[:, None]
    for index, split in enumerate(SPLITS):
        for easting, domain, brightness in ((500_000, "summer", 0), (502_000, "mixed", brightness_ramp)):
            image = np.tile(make_reflectance(32, 32), (3, 3, 1)) + brightness
            origin = (easting, 5_000_000 + 100_000 * index)
            write_scene(tmp_path / f"scenes/{split}/{domain}/a.tif", image, origin=origin, scale=1e-4)
    model = stub_predictor(lambda image: image + 0.5, **TRANSLATOR_CARD)
    config = write_config(tmp_path, generators={"g": {"method": "translate", "model": model}})

    satzoo.forge(config, tmp_path / "out")

    dataset = open_forged(tmp_path / "out")
    for real, fake in zip(dataset.select("test", ["real"]), dataset.select("test", ["fake"]), strict=True):
        real_image, fake_image = dataset.read(real).reflectance, dataset.read(fake).reflectance
        assert real_image == pytest.approx(read_source_window(real, tmp_path / "scenes"), abs=1e-6)
        color_shift = fake_image.mean() - read_source_window(fake, tmp_path / "scenes").mean()
        assert real.pool == fake.pool
        assert abs(real_image.mean() - fake_image.mean()) < color_shift / 2


def test_removal_with_rescale_matches_object_counts_of_pristine_crops(tmp_path, stub_predictor):
    for index in range(3):
        image, lines = make_reflectance(200, 200, 3, seed=index), []
        for x, y in ((30, 30), (60, 40), (150, 140)):
            image[y : y + 10, x : x + 10] = 1
            lines.append(f"{x} {y} {x + 10} {y} {x + 10} {y + 10} {x} {y + 10} plane 0")
        write_scene(tmp_path / f"scenes/{index}.png", image, None, "uint8", origin=None)
        (tmp_path / f"scenes/{index}.txt").write_text("\n".join(lines))
    card_fields = {"task": "remove", "data_kind": "single", "bands": RGBN[:3], "features": "canny"}
    model = stub_predictor(lambda image: np.full((*image.shape[:3], 3), 0.2, np.float32), **card_fields)
    masks = {"objects": True, "classes": ["airplane"], "feather": 0}
    generators = {"removal": {"method": "remove", "model": model}}
    config = write_config(tmp_path, 4, size=64, rescale=0.8, masks=masks, generators=generators)

    satzoo.forge(config, tmp_path / "out")

    dataset = open_forged(tmp_path / "out")
    real, fake = ([sample for sample in dataset.samples if sample.role == role] for role in ("real", "fake"))
    assert [sample.objects for sample in real] == [sample.objects for sample in fake]
    assert dataset.manifest.dtype == "uint8"
    for sample in fake:
        image, mask = dataset.read(sample).reflectance, dataset.read_mask(sample)
        assert image.shape == (64, 64, 3)
        assert sample.window[2:] == (80, 80)
        assert mask.sum() >= 64
        assert np.median(image[binary_erosion(mask, iterations=3)]) == pytest.approx(0.2)
        assert image[mask].max() < 0.7


def test_forge_from_roboflow_export_uses_its_splits_and_never_edits_crowd_regions(tmp_path):
    for index, name in enumerate(("train", "valid", "test")):
        image = make_reflectance(64, 64, 3, seed=index)
        write_scene(tmp_path / f"scenes/{name}/{index}.png", image, None, "uint8", origin=None)
        records = [{"bbox": [10, 10, 8, 8], "iscrowd": 0}, {"bbox": [40, 40, 8, 8], "iscrowd": 1}]
        document = {
            "images": [{"id": 0, "file_name": f"{index}.png"}],
            "categories": [{"id": 1, "name": "car"}],
            "annotations": [{"image_id": 0, "category_id": 1} | record for record in records],
        }
        (tmp_path / f"scenes/{name}/_annotations.coco.json").write_text(json.dumps(document))
    generators = {"inpaint": {"method": "inpaint"}}
    config = write_config(tmp_path, 4, size=64, masks={"objects": True}, generators=generators)

    satzoo.forge(config, tmp_path / "out")

    dataset = open_forged(tmp_path / "out")
    expected_sources = {("train", "train/0.png"), ("validation", "valid/1.png"), ("test", "test/2.png")}
    assert {(sample.split, sample.source) for sample in dataset.samples} == expected_sources
    for sample in dataset.samples:
        mask = dataset.read_mask(sample)
        assert mask[10:18, 10:18].all() == sample.is_forged
        assert not mask[40:48, 40:48].any()
        assert sample.objects == (0 if sample.is_forged else 1)


@pytest.mark.parametrize(
    ("scene_options", "rescale", "message"),
    [({"dtype": "uint8"}, 1, "16-bit"), ({"resolution": 1}, 1, "7 to 15 m"), ({}, 2, "7 to 15 m")],
)
def test_forge_outside_model_coverage_requires_ignore_coverage(
    tmp_path, stub_predictor, run_command, scene_options, rescale, message
):
    write_scenes(tmp_path / "scenes", ["summer/a"], **scene_options)
    coverage = {"bit_depth": 16, "metres": (7, 15)}
    model = stub_predictor(lambda image: image + 0.2, coverage=coverage, **TRANSLATOR_CARD)
    generators = {"g": {"method": "translate", "model": model}}
    config = write_config(tmp_path, generators=generators, rescale=rescale, images={"train": {"forged": 1}})

    refused = run_command("forge", config, tmp_path / "out")

    assert refused.exit_code == 1
    assert message in refused.stderr
    assert "--ignore-coverage" in refused.stderr
    assert not (tmp_path / "out").exists()
    assert run_command("forge", config, tmp_path / "out", "--ignore-coverage").exit_code == 0


def test_forge_with_bundled_model_records_weights_digest(tmp_path):
    write_scenes(tmp_path / "scenes", ["summer/a"])
    generators = {"renamed": {"method": "translate", "model": "summer_to_winter"}}
    satzoo.forge(
        write_config(tmp_path, generators=generators, images={"train": {"forged": 1}}), tmp_path / "out"
    )
    record = open_forged(tmp_path / "out").manifest.generators["renamed"]
    assert record.weights_digest is not None
    assert record.weights_digest == compute_weights_digest("summer_to_winter")


def test_forge_applies_train_weight_and_rescaled_share(tmp_path):
    write_scenes(tmp_path / "scenes", "abcdefgh")
    generators = {"hard": {"method": "copy_move", "train_weight": 2}, "easy": {"method": "inpaint"}}
    config = write_config(tmp_path, 6, generators=generators, rescale=0.8, rescaled_share=0.5)
    counts = satzoo.forge(config, tmp_path / "out")["scores"]["images"]
    assert [(counts[split]["hard"], counts[split]["easy"]) for split in SPLITS] == [(4, 2), (3, 3), (3, 3)]
    assert {sample.window[2] for sample in open_forged(tmp_path / "out").samples} == {32, 40}


def test_forge_single_scene_splits_by_columns_without_tensorflow(tmp_path):
    generator_names = read_forge_settings("forge_sentinel2", ()).generators
    overrides = [f"generators.{name}=null" for name in generator_names if name not in CLASSICAL_GENERATORS]
    overrides += [f"images.{split}={{forged: 2, pristine: 2}}" for split in SPLITS]
    script = (
        "import sys, satzoo.cli as c; c.main(standalone_mode=False); assert 'tensorflow' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "forge", "forge_sentinel2", tmp_path / "out", "--json"]

    process = subprocess.run(
        [*command, *(f"--set={item}" for item in overrides)], check=True, capture_output=True
    )

    notes = json.loads(process.stdout)["notes"]
    assert "adjacent imagery" in notes[0]
    assert "paste is omitted from train, validation, test" in notes[1]
    samples = open_forged(tmp_path / "out").samples
    columns = {split: [sample.window[0] for sample in samples if sample.split == split] for split in SPLITS}
    assert max(columns["train"]) + 120 <= min(columns["validation"])
    assert max(columns["validation"]) + 120 <= min(columns["test"])


def test_removal_config_has_published_image_counts():
    images = read_forge_settings("forge_removal", ()).images
    assert (images.train.forged, images.train.pristine) == (162, 266)
    assert (images.validation.forged, images.validation.pristine) == (95, 114)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sise=64", "'size'"),
        ("generators.x={method: splice}", "requires `model`"),
        ("size=100", "smaller than 100 px"),
        ("images.train.forged=1000000", "less than or equal"),
        ("size=64", "too little imagery"),
    ],
)
def test_forge_with_invalid_setting_reports_cause(tmp_path, run_command, override, message):
    write_scenes(tmp_path / "scenes", ["a"])
    result = run_command("forge", write_config(tmp_path), tmp_path / "out", "--set", override)
    assert result.exit_code == 1
    assert message in result.stderr
    assert not (tmp_path / "out").exists()
