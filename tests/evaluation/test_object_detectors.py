import json

import satzoo
from imagery import make_reflectance, write_scene
from satzoo.artifacts.card import Card
from satzoo.evaluation import objects
from satzoo.inference.objects import FoundObject


class StubDetector:
    card = Card(
        name="stub",
        method="-",
        task="find_objects",
        data_kind="boxes",
        bands=[None] * 3,
        halo=0,
        stride=1,
        classes=["car"],
    )

    def __call__(self, image):
        raise NotImplementedError


def test_evaluate_crowd_region_counts_as_neither_object_nor_false_positive(tmp_path, monkeypatch):
    write_scene(tmp_path / "images/a.png", make_reflectance(64, 80, 3), None, "uint8", origin=None)
    annotations = [
        {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 10, 10], "iscrowd": 0},
        {"id": 2, "image_id": 1, "category_id": 1, "bbox": [30, 20, 40, 40], "iscrowd": 1},
    ]
    images = [{"id": 1, "file_name": "a.png", "width": 80, "height": 64}]
    document = {"images": images, "categories": [{"id": 1, "name": "car"}], "annotations": annotations}
    (tmp_path / "annotations.json").write_text(json.dumps(document))
    detections = [FoundObject("car", 0.9, (40, 30, 50, 40)), FoundObject("car", 0.8, (0, 0, 10, 10))]
    monkeypatch.setattr(objects, "find_objects", lambda *_, **__: detections)
    scores = satzoo.evaluate(StubDetector(), tmp_path)["scores"]["objects"]
    assert [scores[column]["car"] for column in ("objects", "AP50", "precision", "recall")] == [1, 1, 1, 1]
