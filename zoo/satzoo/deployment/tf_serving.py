"""The files that TF Serving reads besides the SavedModel: `models.config` and warm-up requests.

TensorFlow is imported inside functions, so that `satzoo serving-config` starts quickly.
"""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np
from google.protobuf.text_encoding import CEscape

from satzoo.artifacts.registry import SIGNATURE_KEY, find_model_directories
from satzoo.utils.errors import InputError

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"

_MODEL_CONFIG = """  config {{
    name: "{name}"
    base_path: "{base_path}"
    model_platform: "tensorflow"
  }}
"""


def serving_config(folder: str | Path, *, mounted_at: str | None = None) -> str:
    """Create a `models.config` that serves the latest version of each model.

    Args:
        folder: A directory of exports, or the directory of one model.
        mounted_at: The absolute path of `folder` on the server, such as a container's mount point.
            The default is its local path.

    Returns:
        A `ModelServerConfig` in protobuf text format.

    Example:
        >>> Path("exported/models.config").write_text(satzoo.serving_config("exported", mounted_at="/models"))
    """
    # `Path.resolve` would change the name of a model whose directory is a symbolic link.
    directory = Path(os.path.abspath(folder))  # noqa: PTH100
    server_directory = PurePosixPath(mounted_at or directory.as_posix())
    if not server_directory.is_absolute():
        raise InputError(f"--mounted-at {mounted_at}: the server needs an absolute path, such as /models.")
    entries = [
        _MODEL_CONFIG.format(
            name=_escape_string(model_directory.name),
            base_path=_escape_string(str(server_directory / model_directory.relative_to(directory))),
        )
        for model_directory in find_model_directories(directory)
    ]
    return f"model_config_list {{\n{''.join(entries)}}}\n"


def write_warmup(version_directory: Path, inputs: Mapping[str, np.ndarray]) -> None:
    """Write the request that TF Serving runs before it serves a version, to avoid a slow first response."""
    import tensorflow as tf
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    request = {
        "model_spec": {"signature_name": SIGNATURE_KEY},
        "inputs": {name: tf.make_tensor_proto(array) for name, array in inputs.items()},
    }
    path = version_directory / WARMUP_FILE
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(PredictionLog(predict_log={"request": request}).SerializeToString(deterministic=True))


def check_warmup(version_directory: Path) -> None:
    """Raise InputError if the warm-up file is corrupt. TF Serving accepts a version without the file."""
    import tensorflow as tf

    path = version_directory / WARMUP_FILE
    try:
        if path.exists():
            list(tf.data.TFRecordDataset(str(path)))
    except tf.errors.DataLossError:
        raise InputError(f"{path} is corrupt. Export the model again.") from None


def _escape_string(text: str) -> str:
    try:
        return CEscape(text.encode(), as_utf8=False)
    except UnicodeEncodeError:
        raise InputError(f"{text!a} is not UTF-8, which TF Serving requires. Rename the directory.") from None
