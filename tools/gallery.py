"""Draw the README's gallery from the bundled samples and models: python tools/gallery.py"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import satzoo
from satzoo.rasters import open_raster
from satzoo.utils.resources import get_resource_directory

GALLERY_PATH = Path(__file__).parent.parent / "docs/gallery.jpg"
SAMPLE_DIRECTORY = get_resource_directory("data") / "samples"
FARMLAND, FOREST = SAMPLE_DIRECTORY / "virginia/farmland.tif", SAMPLE_DIRECTORY / "sierra/soaproot.png"
DEAD_TREES = {"annotations": SAMPLE_DIRECTORY / "sierra/annotations.json", "classes": "dead_tree"}
FORGERIES = {
    "Summer to winter": (FARMLAND, partial(satzoo.translate, "summer_to_winter")),
    "Vegetation to barren": (FARMLAND, partial(satzoo.translate, "vegetation_to_barren")),
    "Splicing, iGPT": (FARMLAND, partial(satzoo.splice, "igpt", seed=1)),
    "Splicing, ViT": (FARMLAND, partial(satzoo.splice, "vit", seed=2)),
    "Dead trees removed": (FOREST, partial(satzoo.remove, model="remover", **DEAD_TREES)),
}


def read_reflectance(path: Path) -> np.ndarray:
    """Return all bands of a raster."""
    with open_raster(path) as raster:
        return raster.read().reflectance


def render_rgb(path: Path) -> np.ndarray:
    """Return RGB for display. Sentinel-2 gets dark-object subtraction and a gamma."""
    rgb = read_reflectance(path)[..., :3]
    if path.suffix == ".png":
        return rgb
    rgb = rgb - 0.8 * np.percentile(rgb, 0.5, axis=(0, 1))
    return (rgb / max(0.2, np.percentile(rgb, 99))).clip(0, 1) ** 0.65


def main() -> None:
    """Write one column per forgery: the original, the forgery and the detector's map."""
    figure = Figure(figsize=(2.6 * len(FORGERIES), 8.2), layout="constrained")
    columns = figure.subplots(3, len(FORGERIES), subplot_kw={"xticks": [], "yticks": []}).T
    for (title, (source, forge)), (original_axes, forged_axes, map_axes) in zip(
        FORGERIES.items(), columns, strict=True
    ):
        with tempfile.TemporaryDirectory() as directory:
            forged, map_path = Path(directory, source.name), Path(directory, "map.tif")
            forge(source, forged)
            pristine, (result,) = satzoo.detect([source])[0], satzoo.detect([forged], map=map_path)
            original_axes.imshow(render_rgb(source))
            forged_axes.imshow(render_rgb(forged))
            map_axes.imshow(read_reflectance(map_path)[..., 0], cmap="inferno", vmin=0, vmax=1)
        original_axes.set_title(title)
        map_axes.set_xlabel(f"score {result['score']:.2f} (original {pristine['score']:.2f})")
    for axes, label in zip(columns[0], ("original", "forged", "satzoo detect"), strict=True):
        axes.set_ylabel(label, size="large")
    figure.savefig(GALLERY_PATH, dpi=120, pil_kwargs={"quality": 88})


if __name__ == "__main__":
    main()
