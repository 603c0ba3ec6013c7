"""Full-reference metrics between a generated image and its target."""

from collections import defaultdict

import numpy as np
from scipy import ndimage
from skimage.metrics import structural_similarity

SSIM_WINDOW_SIZE = 7


class ReconstructionMetrics:
    """Accumulates means over the valid pixels of many images. The data range of PSNR and SSIM is 1."""

    def __init__(self) -> None:
        self._sum_and_count: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))

    def add_image(self, generated: np.ndarray, real: np.ndarray, valid: np.ndarray) -> None:
        """Add the pixels of `generated` and `real` [H, W, C] where `valid` [H, W] is true."""
        generated_pixels, real_pixels = generated[valid].astype(np.float64), real[valid].astype(np.float64)
        for name, values in (
            ("mae", np.abs(generated_pixels - real_pixels)),
            ("mse", (generated_pixels - real_pixels) ** 2),
            ("ssim", _compute_ssim(generated, real, valid)),
            ("spectral_angle", compute_spectral_angle(generated_pixels, real_pixels)),
        ):
            self._sum_and_count[name] += values.sum(dtype=np.float64), values.size

    def compute_scores(self) -> dict[str, float | None]:
        """Return `mae`, `mse`, `psnr`, `ssim` and `spectral_angle`. An undefined score is None."""
        means = {
            name: float(total / count) if count else None
            for name, (total, count) in self._sum_and_count.items()
        }
        psnr = float(-10 * np.log10(means["mse"])) if means["mse"] else None
        return {"mae": means.pop("mae"), "mse": means.pop("mse"), "psnr": psnr, **means}


def compute_spectral_angle(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the angle in degrees between the rows of two [pixels, bands] arrays, skipping all-zero rows."""
    norms = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    cosine = (first * second).sum(axis=-1)[norms > 0] / norms[norms > 0]
    return np.degrees(np.arccos(cosine.clip(-1, 1)))


def _compute_ssim(first: np.ndarray, second: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return the SSIM of each pixel whose window contains only valid pixels."""
    has_valid_window = ndimage.minimum_filter(valid, SSIM_WINDOW_SIZE, mode="constant")
    if not has_valid_window.any():
        return np.zeros(0)
    first, second = (np.where(valid[..., None], image, 0).astype(np.float64) for image in (first, second))
    _, ssim_map = structural_similarity(
        first, second, win_size=SSIM_WINDOW_SIZE, data_range=1, channel_axis=-1, full=True
    )
    return ssim_map[has_valid_window]
