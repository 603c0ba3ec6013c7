import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from satzoo.utils.errors import InputError
from satzoo.utils.keras_backend import get_backend_name
from satzoo.utils.stderr import allow_stderr_suppression, start_backend_quietly, suppress_stderr


@pytest.fixture
def keras_home(monkeypatch, tmp_path):
    """Simulate a process that has not imported Keras, and return its configuration directory."""
    monkeypatch.delitem(sys.modules, "keras", raising=False)
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    return tmp_path


def test_suppress_stderr_redirects_only_if_allowed(capfd):
    with suppress_stderr():
        os.write(2, b"library ")
    with allow_stderr_suppression():
        with suppress_stderr():
            with suppress_stderr():
                os.write(2, b"inner ")
            os.write(2, b"outer ")
        os.write(2, b"restored")
    assert capfd.readouterr().err == "library restored"


def test_get_backend_name_prefers_environment_to_keras_json(keras_home, monkeypatch):
    assert get_backend_name() == "tensorflow"
    (keras_home / "keras.json").write_text('{"backend": "jax"}')
    assert get_backend_name() == "jax"
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    assert get_backend_name() == "tensorflow"


@pytest.mark.usefixtures("keras_home")
def test_start_backend_with_unsupported_backend_raises(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    with pytest.raises(InputError, match=r"'torch' is not supported\. Set KERAS_BACKEND"):
        start_backend_quietly()


@pytest.mark.skipif(find_spec("jax") is None, reason="JAX is not installed.")
def test_start_backend_with_jax_does_not_import_tensorflow():
    script = (
        "import sys; from satzoo.utils.stderr import start_backend_quietly; start_backend_quietly(); "
        "import keras; print(keras.backend.backend(), 'tensorflow' in sys.modules)"
    )
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("jax False\n", "")
