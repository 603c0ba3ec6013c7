"""Object removal: compute the removal mask, inpaint the background, and render it with a generator."""

from satzoo.inference.removal.render import remove_objects, render_image
from satzoo.inference.removal.shadow_mask import compute_removal_mask

__all__ = ["compute_removal_mask", "remove_objects", "render_image"]
