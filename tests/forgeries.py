"""Synthetic forgeries that any detector can learn: a blurred square."""

import numpy as np
from scipy.ndimage import gaussian_filter

from imagery import make_reflectance, write_numbers, write_scene


def add_forgeries(images):
    """Return `(images, masks)` with every second image forged."""
    masks = np.zeros((*images.shape[:3], 1), np.float32)
    masks[1::2, 8:28, 8:28] = 1
    return np.where(masks, gaussian_filter(images, (0, 2, 2, 0)), images), masks


def write_forgeries(root, size=40, band_count=4, dtype="uint16"):
    """Write a forgery dataset with two pristine and two forged images per split."""
    for split_index, split in enumerate(("train", "validation")):
        originals = [make_reflectance(size, size, band_count, 10 * split_index + index) for index in range(4)]
        for index, (image, mask) in enumerate(zip(*add_forgeries(np.stack(originals)), strict=True)):
            directory = root / split / ("fake/blur" if mask.any() else "real")
            write_scene(directory / f"{index}.tif", image, dtype=dtype)
            if mask.any():
                write_numbers(root / split / f"masks/{index}.tif", mask.astype("uint8").transpose(2, 0, 1))
    (root / "about.yaml").write_text("description: blurred squares\nterms: made up")
    return root
