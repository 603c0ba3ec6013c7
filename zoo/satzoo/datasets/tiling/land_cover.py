"""The land-cover filter of Abady et al., which classifies pixels by linear discriminant analysis (LDA)."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from rasterio.windows import Window

from satzoo.datasets.annotations import read_annotations
from satzoo.datasets.tiling.config import LAND_COVER_CLASSES
from satzoo.datasets.tiling.scenes import Scene
from satzoo.rasters import Pixels, tile_windows
from satzoo.rasters.grid import compute_pixel_mapping, translate_window
from satzoo.utils.class_names import normalize_class_name
from satzoo.utils.errors import InputError

if TYPE_CHECKING:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

# LDA models a class as one Gaussian, so water, snow, cloud and shadow cannot share an "other" class.
CLASS_BY_SCL_CODE = {
    2: "shadow",
    3: "shadow",
    4: "vegetation",
    5: "barren",
    6: "water",
    8: "cloud",
    9: "cloud",
    11: "snow",
}

SCENES_PER_DOMAIN = 12
WINDOWS_PER_SCENE = 8
WINDOW_SIZE = 256
PIXELS_PER_WINDOW = 500  # For each class.
MIN_PIXELS_PER_CLASS = 20


class _LabeledWindow(NamedTuple):
    window: Window
    class_name: str
    mask: np.ndarray  # bool [H, W]: the pixels of the window that have this class.


class LandCoverClassifier:
    """A fitted pixel classifier. `label_source` describes the origin of its training labels."""

    def __init__(
        self, model: "LinearDiscriminantAnalysis", class_names: list[str], label_source: str
    ) -> None:
        self._model, self._class_names = model, class_names
        self.label_source = label_source

    def compute_class_fractions(self, pixels: Pixels) -> dict[str, float]:
        """Return the fraction of the valid pixels in each of LAND_COVER_CLASSES."""
        predictions = self._model.predict(_compute_features(pixels.reflectance[pixels.valid]))
        return {
            name: float(np.mean(predictions == self._class_names.index(name))) for name in LAND_COVER_CLASSES
        }


def fit_land_cover_classifier(
    scenes: list[Scene], bands: Sequence[str | None], label_path: Path | None, seed: int
) -> LandCoverClassifier:
    """Fit a classifier to pixels of `scenes`, labeled by the polygons in `label_path` or else by SCL."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis  # The import takes a second.

    source = f"the polygons in {label_path.name}" if label_path else "Sentinel-2's scene classification (SCL)"
    samples = _sample_training_pixels(scenes, bands, label_path, np.random.default_rng(seed))
    if missing_classes := [name for name in LAND_COVER_CLASSES if name not in samples]:
        raise InputError(
            f"The land-cover filter found fewer than {MIN_PIXELS_PER_CLASS} pixels of "
            f"{' and '.join(missing_classes)} in {source}. Provide L2A scenes whose SCL has both classes, "
            "or pass --labels with polygons of both."
        )
    class_count = len(samples)
    targets = np.repeat(np.arange(class_count), [len(pixels) for pixels in samples.values()])
    # Uniform priors, because the class frequencies of the sample do not predict those of a tile.
    model = LinearDiscriminantAnalysis("lsqr", shrinkage=1e-3, priors=np.full(class_count, 1 / class_count))
    model.fit(_compute_features(np.concatenate(list(samples.values()))), targets)
    return LandCoverClassifier(model, list(samples), source)


def _compute_features(reflectance: np.ndarray) -> np.ndarray:
    """Return log reflectance, in which band ratios are linear and illumination is an additive constant."""
    return np.log(reflectance.clip(0) + 0.01)


def _sample_training_pixels(
    scenes: list[Scene], bands: Sequence[str | None], label_path: Path | None, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return reflectance [N, C] for each class that has at least MIN_PIXELS_PER_CLASS pixels."""
    batches_by_class: dict[str, list[np.ndarray]] = {}
    sampled_scenes: dict[str, set[Scene]] = {scene.domain: set() for scene in scenes}
    for scene in (scenes[index] for index in rng.permutation(len(scenes))):
        if not label_path and len(sampled_scenes[scene.domain]) == SCENES_PER_DOMAIN:
            continue
        labels = _iter_polygon_labels(scene, label_path, rng) if label_path else _iter_scl_labels(scene, rng)
        with scene.open_raster() as raster:
            for window, class_name, mask in labels:
                reflectance, valid = raster.read(window, raster.find_bands(bands))
                pixels = rng.permutation(reflectance[mask & valid])[:PIXELS_PER_WINDOW]
                batches_by_class.setdefault(class_name, []).append(pixels.copy())
                sampled_scenes[scene.domain].add(scene)
    samples = {name: np.concatenate(batches) for name, batches in sorted(batches_by_class.items())}
    return {name: pixels for name, pixels in samples.items() if len(pixels) >= MIN_PIXELS_PER_CLASS}


def _iter_scl_labels(scene: Scene, rng: np.random.Generator) -> Iterator[_LabeledWindow]:
    if not (scl := scene.open_scl()):
        return
    with closing(scl.file):
        scl_grid = scl.file.grid
        if (
            scl_grid.crs != scene.grid.crs
            or abs(compute_pixel_mapping(scl_grid, scene.grid)[:2, 2]).max() > 1
        ):
            raise InputError(f"{scl.file.path} is not aligned with {scene}. Provide the SCL of that scene.")
        for window in _sample_windows(scene.grid.full_window, rng):
            codes = scl.file.read([scl.band_index], window, scene.grid)[0]
            for code, class_name in CLASS_BY_SCL_CODE.items():
                if (mask := codes == code).any():
                    yield _LabeledWindow(window, class_name, mask)


def _iter_polygon_labels(
    scene: Scene, label_path: Path, rng: np.random.Generator
) -> Iterator[_LabeledWindow]:
    for polygon in read_annotations(label_path, scene.source, scene.grid):
        x0, y0, x1, y1 = polygon.box
        for window in _sample_windows(Window(x0, y0, x1 - x0, y1 - y0), rng):
            yield _LabeledWindow(window, normalize_class_name(polygon.class_name), polygon.read(window))


def _sample_windows(bounds: Window, rng: np.random.Generator) -> Iterator[Window]:
    windows = list(tile_windows(bounds.height, bounds.width, WINDOW_SIZE))
    for index in sorted(rng.permutation(len(windows))[:WINDOWS_PER_SCENE]):
        yield translate_window(windows[index], bounds)
