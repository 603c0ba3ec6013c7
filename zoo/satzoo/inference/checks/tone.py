"""A robust fit of the processing that turned a reference image into a published picture."""

import numpy as np

from satzoo.inference.checks.filters import blur

MAX_SAMPLE_COUNT = 8000
KNOT_QUANTILES = (0.003, 0.01, 0.025, 0.06, 0.12, 0.22, 0.35, 0.5, 0.65, 0.78, 0.88, 0.94, 0.975, 0.99, 0.997)
BLUR_SIGMAS = (0.7, 1.5)
ITERATION_COUNT = 3
OUTLIER_RATIO = 4  # Relative to the median absolute residual.
MIN_ERROR = 0.1  # In quantization steps.
RIDGE = 1e-7


def sample_indexes(mask: np.ndarray) -> np.ndarray:
    """Return the flat indexes of at most MAX_SAMPLE_COUNT pixels of `mask`, which are the same every time."""
    indexes = np.flatnonzero(mask)
    return np.random.default_rng(0).choice(indexes, min(len(indexes), MAX_SAMPLE_COUNT), replace=False)


def predict_picture(reference: np.ndarray, picture: np.ndarray, is_trusted: np.ndarray) -> np.ndarray:
    """Return `reference` [H, W, C] mapped to the tones and sharpness of `picture` [H, W, D].

    Each channel is a sum of piecewise linear curves of the reference's bands. A second stage applies such
    curves to the first stage's result, and adds blurring or sharpening. Only pixels where `is_trusted` are
    fitted, so that the curves cannot explain an edit. The images must not contain NaN.
    """
    indexes = sample_indexes(is_trusted)
    toned = _fit_and_predict(reference, [], picture, indexes)
    return _fit_and_predict(toned, [toned - blur(toned, sigma) for sigma in BLUR_SIGMAS], picture, indexes)


def _fit_and_predict(
    image: np.ndarray, linear_terms: list[np.ndarray], picture: np.ndarray, indexes: np.ndarray
) -> np.ndarray:
    """Regress `picture` on hinge functions of the bands of `image`, and on `linear_terms`."""
    bands, targets = (array.reshape(-1, array.shape[-1]) for array in (image, picture))
    terms = [term.reshape(bands.shape) for term in linear_terms]
    center, knots = bands[indexes].mean(axis=0), np.quantile(bands[indexes], KNOT_QUANTILES, axis=0)

    def compute_basis(selection: np.ndarray | slice) -> np.ndarray:
        values = np.ascontiguousarray(bands[selection].T)
        hinges = np.maximum(values - knots[..., None].astype(np.float32), 0).reshape(-1, values.shape[1])
        others = (term[selection].T for term in terms)
        return np.vstack([np.ones_like(values[:1]), values - center[:, None], hinges, *others]).T

    basis = compute_basis(indexes).astype(float)
    coefficients = np.array([_fit_channel(basis, target) for target in targets[indexes].T], np.float32).T
    chunks = (np.s_[start : start + MAX_SAMPLE_COUNT] for start in range(0, len(bands), MAX_SAMPLE_COUNT))
    prediction = np.concatenate([compute_basis(chunk) @ coefficients for chunk in chunks])
    return prediction.clip(targets.min(axis=0), targets.max(axis=0)).reshape(picture.shape)


def _fit_channel(basis: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the coefficients from iteratively reweighted least squares with Cauchy weights."""
    weights = np.ones(len(target))
    for _ in range(ITERATION_COUNT):
        weighted = basis.T * weights
        gram = weighted @ basis
        coefficients = np.linalg.solve(gram + np.diag(RIDGE * gram.diagonal() + 1e-12), weighted @ target)
        errors = np.abs(basis @ coefficients - target)
        weights = 1 / (1 + (errors / (OUTLIER_RATIO * np.median(errors) + MIN_ERROR)) ** 2)
    return coefficients
