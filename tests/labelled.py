"""Synthetic images with labeled objects: bright, wide planes and dark, tall ships."""

import json

import numpy as np

from imagery import make_reflectance, write_scene

CLASSES = ("plane", "ship")
OBJECTS = np.array([[0, 2, 4, 18, 14], [1, 20, 12, 28, 30]], np.float32)  # class index, x0, y0, x1, y1
CLASS_REFLECTANCES = (0.8, 0.0)


def draw_objects(image, objects):
    """Return a copy of `image` with each object's box filled with the reflectance of its class."""
    image = image.copy()
    for class_index, x0, y0, x1, y1 in np.asarray(objects, int):
        image[..., y0:y1, x0:x1, :] = CLASS_REFLECTANCES[class_index]
    return image


def add_objects(images):
    """Return `(images, objects)` with `OBJECTS` in every image."""
    return draw_objects(images, OBJECTS), np.stack([OBJECTS] * len(images))


def write_coco(root, count=6, shape=(64, 80), outlines=True):
    """Write a COCO dataset. Each image contains `OBJECTS`, shifted by (4, 3) pixels from the previous one."""
    images, annotations = [], []
    for image_id in range(count):
        objects = OBJECTS + np.array([0, 4, 3, 4, 3]) * image_id
        image = draw_objects(make_reflectance(*shape, 3, image_id), objects)
        write_scene(root / "images" / f"{image_id}.png", image, None, "uint8", origin=None)
        images.append({"id": image_id, "file_name": f"{image_id}.png"})
        for class_index, x0, y0, x1, y1 in objects.astype(int).tolist():
            polygons = [[x0, y0, (x0 + x1) / 2, y0, x1, y0, x1, y1, x0, y1]] if outlines else []
            box = [x0, y0, x1 - x0, y1 - y0]
            annotations.append(
                {"image_id": image_id, "category_id": class_index, "bbox": box, "segmentation": polygons}
            )
    categories = [{"id": 0, "name": "Airplane"}, {"id": 1, "name": "ship"}]
    document = {"images": images, "categories": categories, "annotations": annotations}
    (root / "annotations.json").write_text(json.dumps(document))
    (root / "about.yaml").write_text("{description: painted boxes, terms: made up}")
    return root
