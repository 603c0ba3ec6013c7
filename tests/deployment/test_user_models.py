"""Exports of users' subclasses, and the names of users' `.keras` files."""

import importlib
import sys

import keras
import pytest

import satzoo
from model_cases import create_small_model
from satzoo.evaluation.adapters import open_adapters

MODULE_SOURCE = """
import keras
from satzoo.models import ForgeryClassifier

@keras.saving.register_keras_serializable("user")
class UserClassifier(ForgeryClassifier):
    pass
"""


def unregister_user_class():
    sys.modules.pop("user_models", None)
    keras.saving.get_custom_objects().pop("user>UserClassifier", None)


@pytest.fixture(scope="module")
def user_export(tmp_path_factory):
    """Return the module's directory and the export's."""
    directory = tmp_path_factory.mktemp("user")
    (directory / "user_models.py").write_text(MODULE_SOURCE)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(directory)
        model = importlib.import_module("user_models").UserClassifier(width=2)
    yield directory, satzoo.export(model, directory / "export")
    unregister_user_class()


def test_verify_importable_subclass_succeeds(user_export, monkeypatch):
    module_directory, export_directory = user_export
    unregister_user_class()
    monkeypatch.syspath_prepend(module_directory)
    assert satzoo.verify(export_directory)["tflite"] < 1e-4


@pytest.mark.parametrize("function_name", ["verify", "load"])
def test_loading_missing_subclass_names_class_and_fix(user_export, function_name):
    unregister_user_class()
    with pytest.raises(satzoo.InputError, match=r"user_models\.UserClassifier.*PYTHONPATH"):
        getattr(satzoo, function_name)(user_export[1])


def test_verify_module_without_registration_is_not_imported(user_export, monkeypatch, tmp_path):
    unregister_user_class()
    (tmp_path / "user_models.py").write_text("class UserClassifier: pass")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(satzoo.InputError, match="not registered"):
        satzoo.verify(user_export[1])
    assert "user_models" not in sys.modules


def test_adapter_keras_file_has_file_name(tmp_path):
    images = keras.Input((None, None, 4))
    keras.Model(images, keras.layers.Conv2D(1, 1, activation="sigmoid")(images)).save(
        tmp_path / "mydet.keras"
    )
    create_small_model("classifier").save(tmp_path / "baseline.keras")
    adapters = open_adapters([tmp_path / "mydet.keras", tmp_path / "baseline.keras"])
    assert [adapter.name for adapter in adapters] == ["mydet", "baseline"]
