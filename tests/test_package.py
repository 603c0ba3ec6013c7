"""The wheel, the public namespace, import side effects, and the Python examples in the documentation."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import satzoo
from imagery import make_reflectance, write_scene
from model_cases import write_pairs
from satzoo.artifacts.registry import BUNDLED_MODELS
from satzoo.rasters import open_raster

REPOSITORY_ROOT = Path(__file__).parent.parent
SUBPACKAGE_NAMES = ("data", "datasets", "metrics", "models", "rasters")

# Dependencies add warning filters of their own. The script therefore imports every module once to load the
# dependencies, discards those filters, and then executes only the satzoo modules again.
IMPORT_STATE_SCRIPT = """
import importlib, json, os, sys, warnings
from unittest import mock
import rasterio.env

BLOCKED_PACKAGES = ("keras", "tensorflow", "jax")
sys.modules.update(dict.fromkeys(BLOCKED_PACKAGES))

def import_modules():
    imported_names = []
    for name in sys.argv[1:]:
        try:
            importlib.import_module(name)
            imported_names.append(name)
        except ModuleNotFoundError as error:
            if error.name.partition(".")[0] not in BLOCKED_PACKAGES:
                raise
    return imported_names

def get_gdal_state():
    environment = {name: value for name, value in os.environ.items() if name.startswith(("GDAL_", "CPL_"))}
    cache_bytes = rasterio.env.get_gdal_config("GDAL_CACHEMAX")
    return [environment, cache_bytes, rasterio.env.hasenv(), rasterio.env.set_gdal_config.call_count]

rasterio.env.set_gdal_config = mock.Mock(wraps=rasterio.env.set_gdal_config)
initial_state = {"gdal": get_gdal_state(), "warnings": list(map(repr, warnings.filters))}
with warnings.catch_warnings():
    import_modules()
for name in [name for name in sys.modules if name.partition(".")[0] == "satzoo"]:
    del sys.modules[name]
imported_names = import_modules()
final_state = {"gdal": get_gdal_state(), "warnings": list(map(repr, warnings.filters))}
print(json.dumps([imported_names, initial_state, final_state]))
"""


def list_module_names():
    """Return the name of every satzoo module except `__main__`, which runs the command line."""
    source_directory = REPOSITORY_ROOT / "zoo"
    paths = [path.relative_to(source_directory) for path in source_directory.glob("satzoo/**/*.py")]
    names = {".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths}
    return sorted(names - {"satzoo.__main__"})


def run_first_python_example(page_path):
    """Run the first Python block of a Markdown page with one step per epoch, and return its variables."""
    code = re.search(r"```python\n(.*?)```", (REPOSITORY_ROOT / page_path).read_text(), re.S)[1]
    namespace = {}
    exec(code.replace("steps_per_epoch=100", "steps_per_epoch=1"), namespace)
    return namespace


def test_wheel_with_user_exports_in_source_contains_only_bundled_files(tmp_path):
    source = tmp_path / "source"
    for name in ("zoo", "recipes", "data"):
        shutil.copytree(REPOSITORY_ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in BUNDLED_MODELS:
        shutil.copytree(REPOSITORY_ROOT / "exported" / name / "1", source / "exported" / name / "1")
    model_paths = [path for path in source.glob("exported/**/*") if path.is_file()]
    for user_export in ("user_model/1", "igpt/2"):
        (source / "exported" / user_export).mkdir(parents=True)
        (source / "exported" / user_export / "user_file.json").write_text("{}")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", "exported/__init__.py"):
        shutil.copy(REPOSITORY_ROOT / name, source / name)
    expected_names = {path.relative_to(source / "zoo").as_posix() for path in (source / "zoo").rglob("*.*")}
    resource_paths = [
        *source.glob("recipes/*.yaml"),
        *(path for path in source.glob("data/**/*.*") if path.suffix != ".py"),
        *model_paths,
    ]
    expected_names |= {f"satzoo/resources/{path.relative_to(source).as_posix()}" for path in resource_paths}

    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        actual_names = set(wheel.namelist())
    assert expected_names - actual_names == set()
    assert [name for name in actual_names if "user_file" in name] == []


def test_cli_import_and_list_models_load_no_numerical_library():
    script = (
        "import sys, satzoo.cli; satzoo.list_models();"
        "print({'tensorflow', 'numpy', 'rasterio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_module_imports_without_keras_change_no_gdal_or_warnings_state():
    environment = {name: value for name, value in os.environ.items() if name != "GDAL_CACHEMAX"}
    command = [sys.executable, "-c", IMPORT_STATE_SCRIPT, *list_module_names()]
    imported_names, initial_state, final_state = json.loads(subprocess.check_output(command, env=environment))
    assert {"satzoo.rasters.gdal", "satzoo.rasters.remote.file", "satzoo.workflows.detect"} <= {
        *imported_names
    }
    assert final_state == initial_state


@pytest.mark.parametrize("name", sorted({*satzoo.__all__} - {*SUBPACKAGE_NAMES}))
def test_public_name_resolves_to_documented_function_or_class(name):
    member = getattr(satzoo, name)
    assert inspect.isfunction(member) or inspect.isclass(member)
    assert member.__module__.startswith("satzoo.")
    assert getattr(sys.modules[member.__module__], name) is member
    docstring = inspect.getdoc(member)
    assert "Example:" in docstring
    if inspect.isfunction(member):
        documented_names = set(re.findall(r"\w+", " ".join(re.findall(r"^    ([*\w, ]+):", docstring, re.M))))
        assert set(inspect.signature(member).parameters) - documented_names == set()
        assert "Returns:" in docstring


@pytest.mark.parametrize("name", SUBPACKAGE_NAMES)
def test_public_subpackage_without_explicit_import_resolves_to_module(name, monkeypatch):
    monkeypatch.delitem(vars(satzoo), name, raising=False)
    assert name in dir(satzoo)
    assert getattr(satzoo, name) is sys.modules[f"satzoo.{name}"]


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="unknown_name"):
        _ = satzoo.unknown_name


def test_readme_python_example_exports_model_and_translates_scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pairs(tmp_path / "scenes", count=1, shape=(128, 140))
    summer = make_reflectance(50, 70, seed=4)
    write_scene("in.tif", summer[..., ::-1], "nir,blue,green,red")
    run_first_python_example("README.md")
    assert Path("exported/mine/1/card.json").is_file()
    expected = np.maximum(satzoo.load("summer_to_winter")(summer[None])[0], 0)
    with open_raster("out.tif") as output:
        np.testing.assert_allclose(output.read().reflectance[..., ::-1], expected, atol=1e-4)


def test_python_page_example_predicts_and_reloads_domain_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pairs(tmp_path / "scenes", count=1, shape=(64, 100))
    namespace = run_first_python_example("docs/python.md")
    assert namespace["winters"].shape[1:] == (16, 16, 4)
    assert np.isfinite(namespace["winters"]).all()
    assert namespace["model"].get_card_fields()["domains"] == ("summer", "winter")
