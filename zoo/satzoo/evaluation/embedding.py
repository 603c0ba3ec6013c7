"""The t-SNE plot of ImageNet class probabilities from Mansourifar and Simske (2023)."""

from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from satzoo.artifacts.imagenet import load_imagenet
from satzoo.datasets.forged import ForgedDataset
from satzoo.evaluation.detection import require_both_classes, subsample_stratified
from satzoo.models.networks.backbones import Backbone
from satzoo.rasters import fill_nodata, to_rgb
from satzoo.rasters.display import select_display_bands
from satzoo.reports.detection import plot_embedding
from satzoo.reports.pictures import crop_center
from satzoo.utils.progress import track_progress

PERPLEXITY = 30
DEFAULT_IMAGE_COUNT = 400


def plot_tsne(dataset: ForgedDataset, limit: int | None, weights_directory: str | Path | None) -> Figure:
    """Return a plot with one point per image, embedded by its 1,000 ResNet-50 class probabilities."""
    require_both_classes(dataset, dataset.evaluation_split)
    samples = subsample_stratified(limit or DEFAULT_IMAGE_COUNT, dataset.select(dataset.evaluation_split))
    backbone = load_imagenet(Backbone("resnet50", classifier=True), weights_directory)
    rgb_input = keras.Input((None, None, 3))
    classifier = keras.Model(rgb_input, keras.ops.softmax(backbone.compute_logits(rgb_input)))
    is_8_bit, probabilities = dataset.bit_depth == 8, []
    for sample in track_progress("ResNet-50", samples):
        image = crop_center(fill_nodata(dataset.read(sample)))
        rgb = (
            image[..., select_display_bands(dataset.bands)]
            if is_8_bit
            else to_rgb(image, dataset.bands) / 255
        )
        probabilities.append(classifier.predict_on_batch(rgb[None].astype(np.float32))[0])
    tsne = TSNE(perplexity=min(PERPLEXITY, len(samples) / 3), random_state=0)
    is_forged = np.array([sample.is_forged for sample in samples])
    return plot_embedding(tsne.fit_transform(np.array(probabilities)), is_forged)
