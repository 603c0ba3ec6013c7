"""Windowed image-to-image translation of a scene."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from satzoo.artifacts.predictors import Predictor, require_finite
from satzoo.bands import BandMapping
from satzoo.datasets.annotations import Region, open_region
from satzoo.datasets.band_reader import BandReader, find_spec_indexes, open_scene
from satzoo.inference.coverage import validate_coverage
from satzoo.inference.windows import DEFAULT_WINDOW_SIZE, WindowReader, list_scene_windows, predict_windows
from satzoo.rasters import (
    FROM_METADATA,
    Provenance,
    Raster,
    ReadOptions,
    Source,
    require_distinct_paths,
    write_altered,
)
from satzoo.rasters.writers.target import write_target
from satzoo.utils.errors import InputError
from satzoo.utils.paths import OutputGroup
from satzoo.utils.progress import show_progress


def translate_file(
    predictor: Predictor,
    source: str | Source,
    output: Path,
    *,
    mask: str | Path | None = None,
    options: ReadOptions = FROM_METADATA,
    window_size: int = DEFAULT_WINDOW_SIZE,
    ignore_coverage: bool = False,
    overwrite: bool = False,
    group: OutputGroup | None = None,
) -> None:
    """Translate one scene; see `satzoo.translate`. With `group`, the output is published with that group."""
    require_distinct_paths(mask, output)
    card, mapping = predictor.card, predictor.card.band_mapping
    with open_scene(source, mapping.source if mapping else (), options) as scene:
        band_indexes = find_spec_indexes(scene, card.resolve_band_mapping().source)
        if not ignore_coverage:
            validate_coverage(card, scene)
        region = None if mask is None else open_region(mask, scene.grid)
        windows = list_scene_windows(scene.grid, predictor, window_size)
        translation = _Translation(predictor, scene, windows, mask, region, output, overwrite, group)
        if mapping:
            translation.write_target_bands(mapping)
        else:
            translation.write_altered_copy(band_indexes)


@dataclass(frozen=True)
class _Translation:
    """The translation of `scene` inside `region`, which is read from `mask`. None selects all pixels."""

    predictor: Predictor
    scene: Raster
    windows: Sequence[Window]
    mask: str | Path | None
    region: Region | None
    output: Path
    overwrite: bool
    group: OutputGroup | None

    def write_altered_copy(self, band_indexes: Sequence[int]) -> None:
        """Write the scene with `band_indexes` translated. All other values are copied."""
        provenance = Provenance(self.predictor.card.name, partial=self.region is not None)
        with write_altered(
            self.scene, self.output, provenance, overwrite=self.overwrite, group=self.group
        ) as writer:

            def write_window(window: Window, generated: np.ndarray) -> None:
                writer.write(window, band_indexes, generated, self._read_region(window))

            self._predict_windows(partial(self.scene.read, bands=band_indexes), write_window, writer.copy)
            self._require_pixels(writer.pixels_altered)

    def write_target_bands(self, mapping: BandMapping) -> None:
        """Write the target bands of `mapping`. Pixels that are not translated are nodata."""
        reader = BandReader(self.scene, mapping.source)

        def read_valid_mask(window: Window) -> np.ndarray:
            valid, is_selected = reader.read(window).valid, self._read_region(window)
            return valid if is_selected is None else valid & is_selected

        with write_target(
            self.scene,
            mapping.target,
            self.output,
            Provenance(self.predictor.card.name),
            has_invalid_pixels=lambda: not all(read_valid_mask(window).all() for window in self.windows),
            overwrite=self.overwrite,
            group=self.group,
        ) as writer:

            def write_window(window: Window, generated: np.ndarray) -> None:
                require_finite(generated, self.predictor.card)
                writer.write(window, generated, read_valid_mask(window))

            self._predict_windows(reader.read, write_window, writer.write_nodata)
            self._require_pixels(writer.valid_pixel_count)

    def _predict_windows(
        self,
        read: WindowReader,
        write_window: Callable[[Window, np.ndarray], None],
        skip_window: Callable[[Window], None],
    ) -> None:
        """Call `write_window` with each prediction, and `skip_window` for the other windows."""
        with show_progress("Translating", len(self.windows)) as advance:

            def iterate_selected_windows() -> Iterator[Window]:
                for window in self.windows:
                    if self.region is None or self.region.read(window).any():
                        yield window
                    else:
                        skip_window(window)
                        advance()

            predictions = predict_windows(self.predictor, read, self.scene.grid, iterate_selected_windows())
            with closing(predictions):
                for window, generated in predictions:
                    if generated is None:
                        skip_window(window)
                    else:
                        write_window(window, generated)
                    advance()

    def _read_region(self, window: Window) -> np.ndarray | None:
        return None if self.region is None else self.region.read(window)

    def _require_pixels(self, pixel_count: int) -> None:
        if not pixel_count:
            location = "" if self.mask is None else f" inside --mask {self.mask}"
            raise InputError(
                f"{self.scene.path} has no valid pixel{location}, so there is nothing to translate."
            )
