"""Synthetic scenes of any size with the texture of real imagery."""

import os
from pathlib import Path

from benchmarks.measurement import call_in_subprocess
from satzoo.utils.resources import get_resource_directory

SENTINEL2_SAMPLE = get_resource_directory("data") / "samples/virginia/farmland.tif"
AERIAL_SAMPLE = get_resource_directory("data") / "samples/sierra/soaproot.png"
LAYOUTS = {"striped": {"tiled": False}, "tiled": {"tiled": True, "blockxsize": 512, "blockysize": 512}}
BLOCK_SIZE = 512


def create_scene(directory: Path, size: int, layout: str, sample: Path = SENTINEL2_SAMPLE) -> Path:
    """Write a scene into `directory` from a subprocess, and return its path."""
    path = directory / f"{sample.stem}_{size}_{layout}.tif"
    call_in_subprocess(write_scene, path, size, layout, sample)
    return path


def write_scene(path: Path, size: int, layout: str, sample: Path = SENTINEL2_SAMPLE) -> None:
    """Tile copies of `sample` with random shifts, rotations and gains, which defeat compression."""
    import numpy as np
    import rasterio
    from rasterio.windows import Window

    from satzoo.rasters import open_raster

    with open_raster(sample) as source:
        values, names, nodata = source.read_digital_numbers(), source.band_names, source.nodata
    bands, limit, rng = len(values), np.iinfo(values.dtype).max, np.random.default_rng(0)
    values = np.pad(values, [(0, 0), (0, BLOCK_SIZE), (0, BLOCK_SIZE)], "symmetric")

    def sample_block() -> np.ndarray:
        top, left = rng.integers(values.shape[1] - BLOCK_SIZE, size=2)
        block = np.rot90(values[:, top : top + BLOCK_SIZE, left : left + BLOCK_SIZE], rng.integers(4), (1, 2))
        gain = rng.uniform(0.9, 1.1, (bands, 1, 1)).astype(np.float32)
        return (block * gain).clip(1, limit).astype(values.dtype)

    georeference = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, 600_000, 0, -10, 5_200_020)}
    shape = {"width": size, "height": size, "count": bands, "dtype": values.dtype, "nodata": nodata}
    compression = {"compress": "deflate", "zlevel": 1, "predictor": 2, "num_threads": "all_cpus"}
    with rasterio.open(path, "w", **georeference, **shape, **compression, **LAYOUTS[layout]) as scene:
        scene.descriptions = names
        for top in range(0, size, BLOCK_SIZE):
            strip = np.concatenate([sample_block() for _ in range(0, size, BLOCK_SIZE)], axis=2)[
                :, : size - top, :size
            ]
            scene.write(strip, window=Window(0, top, size, strip.shape[1]))


def link_pairs(tile: Path, count: int) -> tuple[Path, ...]:
    """Create hard links to `tile`, which are opened and decoded as separate files."""
    directories = [tile.with_name(str(count)) / domain for domain in ("summer", "winter")]
    for directory in directories:
        directory.mkdir(parents=True)
        for number in range(count):
            os.link(tile, directory / f"{number}.tif")
    return tuple(directories)
