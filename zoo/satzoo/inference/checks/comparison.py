"""Pixelwise comparison of a picture with a registered reference image."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from satzoo.inference.checks.filters import (
    blur,
    compute_band_pass,
    correlate_locally,
    dilate_mask,
    estimate_misalignment,
    normalize_contrast,
)
from satzoo.inference.checks.tone import predict_picture, sample_indexes
from satzoo.rasters import Pixels, fill_nodata

ALIGNMENT_SIGMAS, TEXTURE_SIGMAS, COARSE_SIGMAS = (1, 4), (0.7, 2), (2, 6)  # Of band-pass filters.
RESIDUAL_SIGMAS = (0.7, 2)
MIN_TEXTURE_POWER = 1  # In squared quantization steps.
NARROW_SIGMA, WIDE_SIGMA = 2, 4  # Of the windows of local statistics.
MIN_PHASE_RESPONSE, MIN_COARSE_SHIFT = 0.1, 1.5
BORDER_WIDTH = 2  # Pixels beside nodata and the edge, which resampling alters.
BLANK_TOLERANCE, RINGING_WIDTH, MIN_CONVEXITY = 12, 3, 0.98
ADDED_POWER_RATIO = 4
MIN_TRUSTED_CORRELATION, MAX_TRUSTED_LOG_RATIO = 0.7, 1.5
CLIPPED_FRACTION, MIN_CLIPPED_RANGE = 0.08, 64  # Of the picture's range, and in quantization steps.
MIN_NOISE, MIN_RELATIVE_NOISE = 0.3, 0.003  # In quantization steps, and relative to the standard deviation.
MIN_NOISE_COEFFICIENTS = (0, 0.02**2, 0.01**2)
OUTLIER_RATIO = 4


class Comparison(NamedTuple):
    """How a picture differs from a reference."""

    log_ratio: np.ndarray  # Of the unexplained power to that of noise. 0 where nothing was compared.
    change: np.ndarray  # The residual relative to the picture's contrast. It needs no noise model.
    # The next three are samples from where the picture has texture.
    correlations: np.ndarray  # Of fine texture.
    coarse_errors: np.ndarray  # The unexplained fraction of coarse texture, which compression preserves.
    is_shared: np.ndarray  # Whether the reference has texture too.


def align_images(picture: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return a matrix that improves the alignment: a shift if it is off by pixels, else an affine map."""
    first, second = (_extract_texture(image, ALIGNMENT_SIGMAS) for image in (picture, reference))
    shift, response = cv2.phaseCorrelate(first.copy(), second.copy())
    if response > MIN_PHASE_RESPONSE and math.hypot(*shift) > MIN_COARSE_SHIFT:
        return np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]])
    correlation = correlate_locally(first, second, WIDE_SIGMA, 0.1)
    matrix = estimate_misalignment(first, second, correlation > 0.5 * np.quantile(correlation[::4, ::4], 0.9))
    return np.eye(3) if matrix is None else matrix


def find_margins(picture: np.ndarray) -> np.ndarray:
    """Return the black or white fill around a rotated or framed 8-bit picture, with its JPEG ringing.

    Fill reaches a corner and leaves a convex picture, unlike shadow or snow.
    """
    brightness = np.nan_to_num(_get_brightness(picture))
    for is_blank in (brightness < BLANK_TOLERANCE, brightness > 255 - BLANK_TOLERANCE):
        _, labels = cv2.connectedComponents(is_blank.astype(np.uint8), connectivity=4)
        is_fill = is_blank & np.isin(labels, labels[[0, 0, -1, -1], [0, -1, 0, -1]])
        is_content = remove_border(~is_fill)
        if is_fill.any() and is_content.any():
            hull = cv2.convexHull(cv2.findNonZero(is_content.astype(np.uint8)))
            if is_content.sum() >= MIN_CONVEXITY * cv2.contourArea(hull):
                return dilate_mask(is_fill, RINGING_WIDTH)
    return np.zeros(brightness.shape, bool)


def remove_border(mask: np.ndarray) -> np.ndarray:
    """Return `mask` without the pixels along its outline and the image's edge."""
    kernel = np.ones((2 * BORDER_WIDTH + 1,) * 2, np.uint8)
    return cv2.erode(mask.astype(np.uint8), kernel, borderValue=(0,)).astype(bool)


def compare_images(picture: np.ndarray, reference: np.ndarray, valid: np.ndarray) -> Comparison:
    """Compare `picture` [H, W, C], in quantization steps, with `reference` [H, W, D] where `valid`.

    The tones and the noise are fitted on trusted pixels: first on those whose texture correlates, which is
    independent of the tone curve, and then on those that the first fit explains.
    """
    picture, reference = (
        fill_nodata(Pixels(image, np.isfinite(image[..., 0]))) for image in (picture, reference)
    )
    first, second = (_extract_texture(image, TEXTURE_SIGMAS) for image in (picture, reference))
    correlation = correlate_locally(first, second, WIDE_SIGMA, 0.1)
    is_clipped = _find_clipped_pixels(picture, reference, valid)
    # On flat ground nothing correlates, and only the added texture distinguishes an insertion.
    has_added_texture = blur(first * first - ADDED_POWER_RATIO * second * second, WIDE_SIGMA) > 0.1
    is_trusted = _select_best(has_added_texture - correlation, -MIN_TRUSTED_CORRELATION, valid & ~is_clipped)
    for _ in range(2):
        prediction = predict_picture(reference, picture, is_trusted | is_clipped)
        log_ratio = _compute_log_ratio(picture, prediction, is_trusted, valid)
        is_trusted = _select_best(blur(log_ratio, WIDE_SIGMA), MAX_TRUSTED_LOG_RATIO, valid & ~is_clipped)
    residual_power = blur(_sum_squares(picture - prediction) * valid, WIDE_SIGMA)
    change = np.sqrt(residual_power / (picture[valid].var(axis=0).sum() + 1))
    return Comparison(log_ratio, change, *_sample_agreement(picture, prediction, valid))


def _sample_agreement(picture: np.ndarray, prediction: np.ndarray, valid: np.ndarray) -> list[np.ndarray]:
    """Return the `correlations`, `coarse_errors` and `is_shared` of a `Comparison`."""
    actual, predicted = map(_get_brightness, (picture, prediction))
    fine, predicted_fine = (compute_band_pass(image, TEXTURE_SIGMAS) for image in (actual, predicted))
    coarse_power, error_power = (
        blur(compute_band_pass(image, COARSE_SIGMAS) ** 2, COARSE_SIGMAS[1])
        for image in (actual, actual - predicted)
    )
    is_textured = valid & (blur(fine * fine, WIDE_SIGMA) > MIN_TEXTURE_POWER)
    statistics = (
        correlate_locally(fine, predicted_fine, WIDE_SIGMA, 1e-3),
        error_power / (coarse_power + 2 * MIN_TEXTURE_POWER),
        blur(predicted_fine**2, WIDE_SIGMA) > MIN_TEXTURE_POWER / 2,
    )
    return [values[::8, ::8][is_textured[::8, ::8]] for values in statistics]


def _get_brightness(image: np.ndarray) -> np.ndarray:
    return np.einsum("hwc->hw", image[..., :3]) / min(image.shape[-1], 3)


def _sum_squares(image: np.ndarray) -> np.ndarray:
    return np.einsum("hwc,hwc->hw", image, image)


def _extract_texture(image: np.ndarray, sigmas: tuple[float, float]) -> np.ndarray:
    band = compute_band_pass(_get_brightness(image), sigmas)
    return normalize_contrast(band, WIDE_SIGMA, 0.2 * np.abs(band).mean() + 1e-12)


def _select_best(errors: np.ndarray, max_error: float, mask: np.ndarray) -> np.ndarray:
    """Return the pixels of `mask` with at most `max_error`, or its better half if that is more."""
    return mask & (errors <= max(max_error, np.median(errors[mask])))


def _find_clipped_pixels(picture: np.ndarray, reference: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return where both images are at the same end of their ranges, so a tone curve can erase the texture.

    A picture of low contrast is not clipped. Otherwise a removed ship would pass for clipping at sea level.
    """
    brightness, reference_brightness = map(_get_brightness, (picture, reference))
    low, high = np.quantile(brightness[valid], (0.001, 0.999))
    margin = CLIPPED_FRACTION * (high - low)
    is_white, is_black = brightness > high - margin, brightness < low + margin
    midtones = reference_brightness[valid & ~is_white & ~is_black]
    if high - low < MIN_CLIPPED_RANGE or not len(midtones):
        return np.zeros_like(valid)
    return valid & np.where(reference_brightness > np.median(midtones), is_white, is_black)


def _compute_log_ratio(
    picture: np.ndarray, prediction: np.ndarray, is_trusted: np.ndarray, valid: np.ndarray
) -> np.ndarray:
    """Return the log of a combined ratio of the residual's power to the power of noise.

    The noise power is a constant for compression, plus a multiple of the local texture for resampling, plus
    a multiple of the squared distance from the median color for errors of the tone curves.
    """
    indexes = sample_indexes(is_trusted)
    trusted_colors = prediction.reshape(-1, prediction.shape[-1])[indexes]
    detail, deviation = prediction - blur(prediction, 1.5), prediction - np.median(trusted_colors, axis=0)
    powers = (blur(_sum_squares(term), NARROW_SIGMA) for term in (detail, deviation))
    predictors = np.dstack([np.ones(valid.shape, np.float32), *powers])
    samples = predictors.reshape(-1, 3)[indexes].astype(float)
    min_noise = float(max(MIN_NOISE, MIN_RELATIVE_NOISE * trusted_colors.std(axis=0).max())) ** 2

    def compute_ratio(power: np.ndarray) -> np.ndarray:
        return power / (predictors @ _fit_noise(samples, power.ravel()[indexes], min_noise) + min_noise)

    color_axes = _create_color_axes(picture.shape[-1])
    residuals = cv2.split((picture - prediction) @ color_axes * valid[..., None])
    ratios = [
        compute_ratio(blur(blur(residual, sigma) ** 2, NARROW_SIGMA))
        for residual in residuals
        for sigma in RESIDUAL_SIGMAS
    ]
    # Most edits remove the original texture. The residual's projection on that texture has the least noise.
    texture = detail @ color_axes[:, 0]
    lost_power = blur(residuals[0] * texture, WIDE_SIGMA) ** 2 / (blur(texture**2, WIDE_SIGMA) + min_noise)
    return np.log(np.maximum(np.mean(ratios, axis=0) + compute_ratio(lost_power) / 2, 1)) * valid


def _create_color_axes(band_count: int) -> np.ndarray:
    """Return a cosine basis as columns. It separates brightness from color, which JPEG treats differently."""
    indexes = np.arange(band_count)
    axes = np.cos(np.pi * np.outer(indexes + 0.5, indexes) / band_count)
    return (axes / np.linalg.norm(axes, axis=0)).astype(np.float32)


def _fit_noise(predictors: np.ndarray, powers: np.ndarray, min_noise: float) -> np.ndarray:
    """Return non-negative coefficients that predict `powers`, with relative errors and without outliers."""
    from scipy.optimize import nnls  # Deferred: the import is slow, and few calls have a reference.

    expected = np.full(len(powers), np.median(powers) + min_noise)
    for _ in range(4):
        coefficients, _ = nnls(predictors / expected[:, None], np.minimum(powers / expected, OUTLIER_RATIO))
        expected = predictors @ coefficients + min_noise
    return np.maximum(coefficients, MIN_NOISE_COEFFICIENTS).astype(np.float32)
