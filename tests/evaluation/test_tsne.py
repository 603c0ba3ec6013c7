import numpy as np
from keras import ops

from forgeries import write_forgeries
from satzoo.datasets.forged import open_forged
from satzoo.evaluation import embedding


class GradientBackbone:
    """A stub whose logits depend on the mean gradient in the region that `write_forgeries` blurs."""

    def compute_logits(self, rgb):
        mean_gradient = ops.mean(ops.abs(rgb[:, 10:26, 11:26] - rgb[:, 10:26, 10:25]), axis=(1, 2, 3))
        return ops.expand_dims(mean_gradient, 1) * np.float32([[100, 0, -100]]) - np.float32([[8, 0, 0]])


def test_tsne_embeds_similar_images_close_together(tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "Backbone", lambda *_, **__: GradientBackbone())
    monkeypatch.setattr(embedding, "load_imagenet", lambda backbone, _: backbone)
    figure = embedding.plot_tsne(open_forged(write_forgeries(tmp_path)), None, None)
    pristine, forged = (line.get_xydata() for line in figure.axes[0].lines)
    assert np.linalg.norm(forged[0] - forged[1]) < np.linalg.norm(forged[:, None] - pristine, axis=-1).min()
