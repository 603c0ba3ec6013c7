"""Running a SavedModel as TF Serving does: with TensorFlow's C++ loader, without XLA or Python ops.

That requires a process that has not imported TensorFlow, so this module also runs as a script.
"""

import ctypes
import json
import subprocess
import sys
import tempfile
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from satzoo.artifacts.registry import SIGNATURE_KEY
from satzoo.utils.errors import InputError

# The `TF_DataType` of each type that the REST API supports. It lacks uint16, float16 and bfloat16.
TF_TYPES = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "int64": 9, "bool": 10}
# `tensorflow::DisableXlaCompilation()`, a private C++ function without an equivalent in the C API.
DISABLE_XLA_SYMBOL = "_ZN10tensorflow21DisableXlaCompilationEv"

_NamedArrays = dict[str, np.ndarray]


def get_library_path() -> Path:
    """Return the path of TensorFlow's C++ library, without importing TensorFlow."""
    spec = find_spec("tensorflow")
    return Path((spec and spec.origin) or "").parent / "libtensorflow_cc.so.2"


def is_loader_available() -> bool:
    """Return whether the C++ loader is installed. Only the Linux wheel of TensorFlow contains it."""
    return get_library_path().is_file()


def read_signature(directory: Path) -> Any:
    """Return the serving `SignatureDef` of the SavedModel in `directory`."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    saved_model = SavedModel.FromString((directory / "saved_model.pb").read_bytes())
    return saved_model.meta_graphs[0].signature_def[SIGNATURE_KEY]


def run_in_serving_loader(directory: Path, batches: list[_NamedArrays]) -> list[_NamedArrays]:
    """Return the outputs of the SavedModel in `directory` for `batches`, computed in a subprocess."""
    signature = read_signature(directory)
    tensor_names = [
        {key: tensor_info.name for key, tensor_info in tensors.items()}
        for tensors in (signature.inputs, signature.outputs)
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        paths = [f"{temporary_directory}/{index}.npz" for index in range(len(batches))]
        for path, inputs in zip(paths, batches, strict=True):
            np.savez(path, allow_pickle=False, **inputs)
        command = [sys.executable, "-m", __name__, str(directory), json.dumps(tensor_names), *paths]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        if process.returncode:
            cause = process.stdout.strip()[:300] or f"the loader exited with status {process.returncode}"
            raise InputError(f"{directory} would fail in TF Serving: {cause}")
        return [dict(np.load(path)) for path in paths]


class _Endpoint(ctypes.Structure):
    """The C API's `TF_Output`."""

    _fields_ = (("operation", c_void_p), ("index", c_int))


class _Session:
    """A `TF_Session` for a SavedModel. On an error, it prints the message and exits the process."""

    def __init__(self, directory: str) -> None:
        self._library = ctypes.CDLL(str(get_library_path()))
        self._call(DISABLE_XLA_SYMBOL)
        self._status, self._graph = self._call("TF_NewStatus"), self._call("TF_NewGraph")
        options, tags = self._call("TF_NewSessionOptions"), (c_char_p * 1)(b"serve")
        self._session = self._call_with_status(
            "TF_LoadSessionFromSavedModel", options, None, directory.encode(), tags, 1, self._graph, None
        )

    def run(self, feeds: _NamedArrays, fetches: list[str]) -> list[np.ndarray]:
        input_tensors = (c_void_p * len(feeds))(*map(self._to_tensor, feeds.values()))
        output_tensors = (c_void_p * len(fetches))()
        inputs = self._find_endpoints(list(feeds)), input_tensors, len(feeds)
        outputs = self._find_endpoints(fetches), output_tensors, len(fetches)
        self._call_with_status("TF_SessionRun", self._session, None, *inputs, *outputs, None, 0, None)
        return [self._to_array(c_void_p(tensor)) for tensor in output_tensors]

    def _find_endpoints(self, tensor_names: list[str]) -> Any:
        endpoints = []
        for tensor_name in tensor_names:
            operation_name, _, index = tensor_name.rpartition(":")
            operation = self._call("TF_GraphOperationByName", self._graph, operation_name.encode())
            endpoints.append(_Endpoint(operation, int(index)))
        return (_Endpoint * len(endpoints))(*endpoints)

    def _to_tensor(self, array: np.ndarray) -> c_void_p:
        shape = (c_int64 * array.ndim)(*array.shape)
        type_code = TF_TYPES[array.dtype.name]
        tensor = self._call("TF_AllocateTensor", type_code, shape, array.ndim, c_size_t(array.nbytes))
        ctypes.memmove(self._call("TF_TensorData", tensor), array.tobytes(), array.nbytes)
        return tensor

    def _to_array(self, tensor: c_void_p) -> np.ndarray:
        rank = self._call("TF_NumDims", tensor, return_type=c_int).value
        shape = [self._call("TF_Dim", tensor, axis, return_type=c_int64).value for axis in range(rank)]
        byte_count = self._call("TF_TensorByteSize", tensor, return_type=c_size_t).value
        type_code = self._call("TF_TensorType", tensor, return_type=c_int).value
        dtype = next(name for name, code in TF_TYPES.items() if code == type_code)
        content = ctypes.string_at(self._call("TF_TensorData", tensor), byte_count)
        return np.frombuffer(content, dtype).reshape(shape)

    def _call(self, function_name: str, *arguments: Any, return_type: Any = c_void_p) -> Any:
        function = self._library[function_name]
        function.restype = return_type
        return return_type(function(*arguments))

    def _call_with_status(self, function_name: str, *arguments: Any) -> Any:
        result = self._call(function_name, *arguments, self._status)
        if self._call("TF_GetCode", self._status, return_type=c_int).value:
            message = self._call("TF_Message", self._status, return_type=c_char_p).value.decode()
            print(" ".join(message.split()))
            sys.exit(1)
        return result


def _replace_inputs_with_outputs(directory: str, tensor_names_json: str, *paths: str) -> None:
    """Run the SavedModel on each `.npz` file of `paths`, and overwrite the file with the outputs."""
    input_names, output_names = json.loads(tensor_names_json)
    session = _Session(directory)
    for path in paths:
        feeds = {input_names[key]: array for key, array in np.load(path).items()}
        outputs = session.run(feeds, list(output_names.values()))
        np.savez(path, allow_pickle=False, **dict(zip(output_names, outputs, strict=True)))


if __name__ == "__main__":
    _replace_inputs_with_outputs(*sys.argv[1:])
