"""A stub forgery detector whose outputs can be computed by hand."""

import numpy as np
from scipy.ndimage import uniform_filter

from imagery import RGBN
from satzoo.artifacts.card import Card
from satzoo.metrics.calibration import Calibration

CALIBRATION = Calibration(bar=1, growth=0.5, slope=2, pixels=64 * 64)
BLOCK_SIZE = 8


class BrightnessDetector:
    """Flags pixels brighter than any test imagery. Inside a flagged region, the evidence is 3."""

    def __init__(self, name="bright", bands=RGBN, bit_depth=16, calibration=CALIBRATION, **detection_fields):
        detection = {
            "bit_depth": bit_depth,
            "metres": [8, 12],
            "calibration": calibration and calibration._asdict(),
            **detection_fields,
        }
        self.card = Card(
            name=name,
            method="-",
            bands=bands,
            halo=BLOCK_SIZE,
            stride=BLOCK_SIZE,
            task="detect",
            data_kind="labelled",
            detection=detection,
        )

    def __call__(self, image):
        probability = (image[0, ..., 0] > 0.7).astype(np.float32)
        padded = np.pad(probability, [(0, -size % BLOCK_SIZE) for size in probability.shape])
        block_means = padded.reshape(len(padded) // BLOCK_SIZE, BLOCK_SIZE, -1, BLOCK_SIZE).mean(axis=(1, 3))
        evidence = 3 * uniform_filter(block_means, 3, mode="constant").clip(0)
        return {"probability": probability[None, ..., None], "evidence": evidence[None, ..., None]}
