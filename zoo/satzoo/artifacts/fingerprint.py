"""Identification of models by their weights, independent of names and file locations."""

import hashlib
import io
import json
import zipfile
from pathlib import Path

from satzoo.artifacts.card import Card
from satzoo.artifacts.predictors import Predictor, TFLitePredictor
from satzoo.artifacts.registry import find_keras_file
from satzoo.datasets.generator_ids import BUNDLED_GENERATOR_IDS, UNKNOWN
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest, compute_file_digest

DIGEST_LENGTH = 16
ONE_CLASS_METHOD = "OneClassDetector"

_SENTINEL2_GENERATOR_IDS = (
    "copy_move",
    "inpaint",
    "paste",
    *(generator_id for name, generator_id in BUNDLED_GENERATOR_IDS.items() if name != "remover"),
)
# The detectors that satzoo 0.7 bundled store generator names only. They are recognized by the threshold and
# growth of their calibration: float32 values that every file of an export stores and that training resets.
_GENERATOR_IDS_BY_CALIBRATION = {
    (2.8673369884490967, 0.5959761142730713): _SENTINEL2_GENERATOR_IDS,  # detector_rgbn
    (4.375736236572266, 1.286963701248169): _SENTINEL2_GENERATOR_IDS,  # outliner_rgbn
    (3.6318297386169434, 0.6603483557701111): (BUNDLED_GENERATOR_IDS["remover"],),  # detector_rgb
}


def compute_weights_digest(model: str | Path) -> str | None:
    """Return a digest of the kernels and direction of an exported model, or None without a `.keras` file.

    It is unchanged by renaming, quantizing or exporting the model again. The direction is included because
    the two exports of a CycleGAN contain the same weights. Keras is not imported.
    """
    import h5py  # Slow to import.

    if (path := find_keras_file(model)) is None:
        return None
    kernel_digests = set()

    def add_kernel(name: str, node: h5py.HLObject) -> None:
        # Keras stores weights under numeric keys. Metric variables are scalars, so the rank excludes them.
        owner, key = name.partition("/")[0], name.rpartition("/")[2]
        if isinstance(node, h5py.Dataset) and node.ndim > 1 and key.isdecimal() and "optimizer" not in owner:
            kernel_digests.add(hashlib.sha256(node[...].tobytes()).hexdigest())

    try:
        with zipfile.ZipFile(path) as archive:
            is_reversed = bool(json.loads(archive.read("config.json"))["config"].get("reverse"))
            with h5py.File(io.BytesIO(archive.read("model.weights.h5")), "r") as weights:
                weights.visititems(add_kernel)
    except (zipfile.BadZipFile, KeyError, ValueError, OSError):
        raise InputError(f"{path} is corrupt or is not a satzoo model. Export it again.") from None
    return hashlib.sha256(json.dumps([is_reversed, *sorted(kernel_digests)]).encode()).hexdigest()[
        :DIGEST_LENGTH
    ]


def compute_predictor_digest(predictor: Predictor) -> str | None:
    """Return a digest of the file and the card of a TFLite predictor, or None for any other predictor."""
    if not isinstance(predictor, TFLitePredictor):
        return None
    return compute_digest(compute_file_digest(predictor.path), predictor.card.model_dump_json())


def get_training_generator_ids(card: Card) -> tuple[str, ...]:
    """Return the ids of the generators that a forgery detector was trained on.

    The result contains `UNKNOWN` if the training data had forgeries whose generator is not recorded.
    """
    if card.method == ONE_CLASS_METHOD:  # Trained on pristine images only.
        return ()
    if card.detection and card.detection.generator_ids:
        return card.detection.generator_ids
    if calibration := card.calibration:
        return _GENERATOR_IDS_BY_CALIBRATION.get((calibration.bar, calibration.growth), (UNKNOWN,))
    return (UNKNOWN,)
