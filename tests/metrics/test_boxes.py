import numpy as np
import pytest

from satzoo.metrics.boxes import BoxMatcher, compute_box_iou

BOX_A, BOX_B, BOX_C, BACKGROUND_BOX = ([x, 0, x + 10, 10] for x in (0, 20, 40, 90))


def test_box_iou_overlapping_and_empty_boxes_matches_expected_values():
    second_boxes = [BOX_A, [5, 0, 15, 10], [0, 0, 5, 5], [10, 10, 20, 20], [5, 5, 5, 5]]
    ious = compute_box_iou([BOX_A, [5, 5, 5, 5]], second_boxes)
    np.testing.assert_allclose(ious, [[1, 1 / 3, 1 / 4, 0, 0], [0] * 5])


@pytest.mark.parametrize(
    ("ranked_boxes", "expected"),
    [
        ([BOX_A, BOX_B, BOX_C], 1),
        ([BOX_A, BOX_B, BOX_C, BACKGROUND_BOX], 1),
        ([BOX_A], 1 / 3),
        ([], 0),
        ([BOX_A, BOX_A, BOX_B], (1 + 2 / 3) / 3),  # A duplicate is a false positive.
        ([BACKGROUND_BOX, BOX_A, BOX_B], (2 / 3 + 2 / 3) / 3),  # Precision is interpolated.
        ([[0, 0, 10, 5], [20, 0, 30, 4.9]], 1 / 3),  # An IoU of exactly 0.5 matches.
    ],
)
def test_average_precision_ranked_boxes_matches_pascal_voc(ranked_boxes, expected):
    matcher = BoxMatcher()
    matcher.add_image(np.linspace(0.1, 0.9, len(ranked_boxes)), ranked_boxes[::-1], [BOX_A, BOX_B, BOX_C])
    assert matcher.compute_average_precision() == pytest.approx(expected)


@pytest.mark.parametrize("order", [1, -1])
def test_box_matcher_several_images_ranks_globally_and_matches_per_image(order):
    images = [([0.9, 0.5], [BOX_A, BOX_B], [BOX_A, BOX_B]), ([0.5], [BOX_A], []), ([], [], [BOX_C, BOX_A])]
    matcher = BoxMatcher()
    for scores, boxes, true_boxes in images[::order]:
        matcher.add_image(scores, boxes, true_boxes)
    assert matcher.compute_average_precision() == pytest.approx((1 + 2 / 3) / 4)
    assert matcher.compute_precision_and_recall(0.6) == (1, 1 / 4)
    assert matcher.compute_precision_and_recall(0.95) == (None, 0)


def test_average_precision_without_objects_is_none():
    matcher = BoxMatcher()
    matcher.add_image([0.9], [BOX_A], [])
    assert matcher.compute_average_precision() is None
    assert matcher.compute_precision_and_recall(0.5) == (0, None)


def test_box_matcher_crowd_region_ignores_only_unmatched_detections_inside():
    matcher = BoxMatcher()
    boxes = [BOX_B, BOX_C, BOX_A, BACKGROUND_BOX]
    matcher.add_image([0.9, 0.8, 0.7, 0.6], boxes, [BOX_A], crowd_boxes=[[0, 0, 92, 50]])
    assert matcher.object_count == 1
    assert matcher.compute_average_precision() == 1
    assert matcher.compute_precision_and_recall(0.5) == (1 / 2, 1)
