import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import satzoo
from satzoo.artifacts import registry
from satzoo.artifacts.card import ImageryCoverage, read_card
from satzoo.artifacts.predictors import open_predictor

STORED_DIRECTORY = Path(__file__).parent.parent / "stored/1"


def write_version(directory, method, **card_overrides):
    directory.mkdir(parents=True)
    card = json.loads((STORED_DIRECTORY / method / "card.json").read_text()) | card_overrides
    (directory / "card.json").write_text(json.dumps(card))
    (directory / "model.tflite").write_bytes(bytes(1_500_000))
    return directory


@pytest.fixture
def export_directory(tmp_path):
    write_version(tmp_path / "seasons/2", "pix2pix", terms="old")
    write_version(tmp_path / "seasons/10", "pix2pix", terms="Copernicus", limits=["Deserts."])
    write_version(tmp_path / "planes/1", "vit", terms="VHR-10: research only", bands=[None] * 3)
    return tmp_path


def test_models_command_with_directory_lists_latest_versions_and_terms(export_directory, run_command):
    assert run_command("models", export_directory).stdout.splitlines() == [
        "Name     Task       Bands               Size    Terms",
        "planes   splice     any 3               1.5 MB  [1] RESEARCH ONLY",
        "seasons  translate  red,green,blue,nir  1.5 MB  [2]",
        "",
        "[1] VHR-10: research only",
        "[2] Copernicus",
    ]


def test_models_command_without_directory_omits_user_exports(export_directory, run_command, monkeypatch):
    monkeypatch.setattr(registry, "get_resource_directory", lambda _: export_directory)
    monkeypatch.setattr(registry, "BUNDLED_MODELS", ("seasons",))
    monkeypatch.setattr(registry, "BUNDLED_VERSION", "10")
    [model] = json.loads(run_command("models", "--json").stdout)
    assert [model] == satzoo.list_models()
    assert (model["name"], model["limits"], model["research_only"]) == ("seasons", ["Deserts."], False)


def test_models_command_imports_no_numerical_library(export_directory):
    script = (
        "import sys; from satzoo.cli import main; main(['models', sys.argv[1]], standalone_mode=False); "
        "print({'tensorflow', 'numpy', 'rasterio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, export_directory], text=True).endswith(
        "\nset()\n"
    )


@pytest.mark.parametrize(
    ("terms", "expected"),
    [("CC BY-NC 4.0", True), ("Academic purposes only", True), ("Research and commercial use", False)],
)
def test_research_only_follows_terms(terms, expected, tmp_path):
    assert read_card(write_version(tmp_path / "1", "igpt", terms=terms)).research_only is expected


@pytest.mark.parametrize(("method", "has_probability_map"), [("localiser", True), ("classifier", False)])
def test_detection_info_stored_card_round_trips(method, has_probability_map):
    card = read_card(STORED_DIRECTORY / method)
    stored_json = json.loads((STORED_DIRECTORY / method / "card.json").read_text())
    assert json.loads(card.model_dump_json())["detection"] == stored_json["detection"]
    assert card.calibration._asdict() == stored_json["detection"]["calibration"]
    assert card.has_probability_map is has_probability_map


def test_open_predictor_loaded_model_keeps_coverage_until_weights_change():
    model = satzoo.load("summer_to_winter")
    assert open_predictor(model).card.coverage.bit_depth == 16
    weight = model.trainable_weights[0]
    weight.assign(weight.numpy() + 1)
    assert open_predictor(model).card.coverage is None


def test_open_predictor_file_without_coverage_uses_adjacent_card(tmp_path):
    directory = shutil.copytree(registry.find_model("remover"), tmp_path / "1")  # Its TFLite file has none.
    card = json.loads((directory / "card.json").read_text()) | {
        "coverage": {"bit_depth": 8, "metres": [1, 2]}
    }
    (directory / "card.json").write_text(json.dumps(card))
    assert open_predictor(directory).card.coverage == ImageryCoverage(bit_depth=8, metres=(1, 2))
