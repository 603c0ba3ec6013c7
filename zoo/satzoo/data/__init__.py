"""tf.data pipelines of random crops. They stream from disk, so a dataset may be larger than memory."""

from satzoo.data.forgeries import labelled_tiles
from satzoo.data.objects import object_tiles
from satzoo.data.scenes import paired_tiles, single_tiles, unpaired_tiles

__all__ = ["labelled_tiles", "object_tiles", "paired_tiles", "single_tiles", "unpaired_tiles"]
