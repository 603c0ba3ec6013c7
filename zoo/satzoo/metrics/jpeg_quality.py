"""Estimation of an image's JPEG quality from its pixels, whatever format it is stored in now."""

import numpy as np

BLOCK_SIZE = 8
QUALITIES = range(96, 29, -1)  # Above 96, the steps are lost in the rounding of the pixels.
MAX_BLOCK_COUNT = 2048
MIN_COEFFICIENT_COUNT = 200
MIN_AGREEMENT = 0.25
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
# The first four basis functions of the orthonormal DCT. Importing scipy.fft would slow the start of `detect`.
DCT_BASIS = np.cos(np.outer(range(4), np.arange(0.5, BLOCK_SIZE)) * np.pi / BLOCK_SIZE) / [
    [8**0.5],
    [2],
    [2],
    [2],
]
# The top-left corner of the luminance table in Annex K of the JPEG standard.
BASE_STEPS = np.array([[16, 11, 10, 16], [12, 12, 14, 19], [14, 13, 16, 24], [14, 17, 22, 29]])


def estimate_jpeg_quality(rgb: np.ndarray) -> int | None:
    """Return the quality on libjpeg's scale, or None if the pixels show no quantization.

    `rgb` is [height, width, 3] from 0 to 1, with the JPEG block grid at its origin. Cropping off the grid,
    resizing or a tone curve after the compression hide it.
    """
    row_count, column_count = (length // BLOCK_SIZE for length in rgb.shape[:2])
    luma = 255 * rgb[: row_count * BLOCK_SIZE, : column_count * BLOCK_SIZE] @ LUMA_WEIGHTS
    blocks = luma.reshape(row_count, BLOCK_SIZE, column_count, BLOCK_SIZE).swapaxes(1, 2)
    blocks = blocks.reshape(-1, BLOCK_SIZE, BLOCK_SIZE)[:: row_count * column_count // MAX_BLOCK_COUNT + 1]
    # The first coefficient is left out, because it depends on the level shift.
    coefficients = (DCT_BASIS @ blocks @ DCT_BASIS.T).reshape(-1, 16)[:, 1:]
    agreements = [_measure_agreement(coefficients, _compute_steps(quality)) for quality in QUALITIES]
    if max(agreements) < MIN_AGREEMENT:
        return None
    return QUALITIES[np.argmax(agreements)]


def _compute_steps(quality: int) -> np.ndarray:
    percent = 5000 // quality if quality < 50 else 200 - 2 * quality
    return np.maximum((BASE_STEPS.ravel()[1:] * percent + 50) // 100, 1).astype(np.float32)


def _measure_agreement(coefficients: np.ndarray, steps: np.ndarray) -> float:
    """Return 1 if the nonzero coefficients are multiples of `steps`, and about 0 if they are unrelated."""
    multiples = coefficients / steps
    multiples = multiples[np.abs(multiples) > 0.5]  # Values near zero agree with any step.
    return float(np.cos(2 * np.pi * multiples).mean()) if len(multiples) >= MIN_COEFFICIENT_COUNT else 0
