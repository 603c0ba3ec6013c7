"""Search for pristine windows with the mean color of a forgery, so that color does not predict the label."""

from collections.abc import Sequence

import numpy as np
from rasterio.windows import Window
from scipy.ndimage import uniform_filter

from satzoo.rasters import open_raster
from satzoo.synthesis.crops import CropReader
from satzoo.synthesis.sources import SourceScene

SEARCH_SIZE = 1024  # pixels, centered in each scene
STRIDES_PER_CROP = 16
NEIGHBOR_COUNT = 3
COVARIANCE_REGULARIZATION_STD = 2e-3  # reflectance


class ColorIndex:
    """A lazily built table of the mean colors of the windows of `crop_size` output pixels in each scene."""

    def __init__(self, reader: CropReader, crop_size: int) -> None:
        self._reader, self._crop_size = reader, crop_size
        self._table_by_scene: dict[SourceScene, np.ndarray] = {}

    def find_similar_window(
        self, image: np.ndarray, scenes: Sequence[SourceScene], rng: np.random.Generator
    ) -> tuple[SourceScene, Window] | None:
        """Sample one of the windows nearest to `image` in mean color, or return None if there are too few.

        Bands are strongly correlated, so the Mahalanobis distance is used, which emphasizes band differences.
        """
        tables = [self._get_table(scene) for scene in scenes]
        rows, scene_indexes = np.vstack(tables), np.repeat(np.arange(len(scenes)), [*map(len, tables)])
        if len(rows) <= NEIGHBOR_COUNT:
            return None
        differences = rows[:, 2:] - image.mean(axis=(0, 1))
        regularizer = COVARIANCE_REGULARIZATION_STD**2 * np.eye(differences.shape[1])
        precision = np.linalg.inv(np.cov(differences.T) + regularizer)
        squared_distances = ((differences @ precision) * differences).sum(axis=1)
        row_index = rng.choice(np.argsort(squared_distances)[:NEIGHBOR_COUNT])
        scene = scenes[scene_indexes[row_index]]
        size = scene.to_source_size(self._crop_size)
        return scene, Window(*rows[row_index, :2].astype(int).tolist(), size, size)

    def _get_table(self, scene: SourceScene) -> np.ndarray:
        if scene not in self._table_by_scene:
            self._table_by_scene[scene] = self._build_table(scene)
        return self._table_by_scene[scene]

    def _build_table(self, scene: SourceScene) -> np.ndarray:
        """Return one row (left, top, mean of each band) for each window without nodata."""
        size = scene.to_source_size(self._crop_size)
        scene_left, scene_top, scene_width, scene_height = scene.window.flatten()
        width, height = (min(length, max(SEARCH_SIZE, size)) for length in (scene_width, scene_height))
        left, top = scene_left + (scene_width - width) // 2, scene_top + (scene_height - height) // 2
        with open_raster(scene.path, self._reader.options) as raster:
            pixels = raster.read(Window(left, top, width, height), raster.find_bands(self._reader.bands))
        means = uniform_filter(np.dstack([~pixels.valid, pixels.reflectance]), (size, size, 1))
        stride = max(1, size // STRIDES_PER_CROP)
        rows, columns = np.mgrid[: height - size + 1 : stride, : width - size + 1 : stride].reshape(2, -1)
        window_means = means[rows + size // 2, columns + size // 2]
        nodata_fractions, colors = window_means[:, 0], window_means[:, 1:]
        return np.column_stack([left + columns, top + rows, colors])[nodata_fractions < 0.5 / size**2]
