import json
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image
from rasterio import Affine, warp
from rasterio.crs import CRS
from rasterio.transform import xy
from rasterio.windows import Window

from imagery import ORIGIN, write_numbers
from satzoo.datasets.annotations import open_region, read_annotations
from satzoo.datasets.labeled_images import LabeledImageDataset
from satzoo.rasters import Grid, tile_windows
from satzoo.rasters.grid import ControlPoint
from satzoo.utils.errors import InputError

PIXEL_GRID = Grid(20, 30)
UTM_GRID = Grid(20, 30, CRS.from_epsg(32633), Affine(10, 0, ORIGIN[0], 0, -10, ORIGIN[1]))
GCP_GRID = Grid(
    20,
    30,
    UTM_GRID.crs,
    gcps=tuple(
        ControlPoint(y, x, *xy(UTM_GRID.transform, y, x, offset="ul"), 0) for x in (0, 30) for y in (0, 20)
    ),
)
hypothesis_settings = settings(max_examples=40, derandomize=True, deadline=None)


def make_box_mask(*boxes):
    """Return the symmetric difference of `boxes` on `PIXEL_GRID`."""
    mask = np.zeros((20, 30), bool)
    for x0, y0, x1, y1 in boxes:
        mask[y0:y1, x0:x1] ^= True
    return mask


def make_ring(x0, y0, x1, y1, crs=None):
    """Return a rectangle in pixels, or in `crs` at the position of those pixels of `UTM_GRID`."""
    points = [(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)]
    if crs is None:
        return points
    xs, ys = xy(UTM_GRID.transform, *np.transpose(points)[::-1], offset="ul")
    return np.transpose(warp.transform(UTM_GRID.crs, crs, xs, ys)).tolist()


def make_feature(geometry_type, coordinates, **properties):
    geometry = {"type": geometry_type, "coordinates": coordinates}
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def make_coco(*records, **image_fields):
    return {
        "images": [{"id": 1, "file_name": "other.jpg"}, {"id": 2, "file_name": "val\\A.jpg", **image_fields}],
        "categories": [{"id": 5, "name": "airplane"}, {"id": 6, "name": "storage_tank"}],
        "annotations": [{"id": 7, "image_id": 2, "category_id": 5} | record for record in records],
    }


def write_json(path, document, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1), encoding=encoding, newline="\r\n")
    return path


def write_rotated_image(path, displayed_pixels):
    """Store `displayed_pixels` [H, W, 3] rotated by 90 degrees, with the EXIF orientation that reverts it."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(displayed_pixels)).save(path, exif=exif)
    return path


def read_in_windows(region, window_size):
    mask = np.zeros((20, 30), bool)
    for window in tile_windows(20, 30, window_size):
        mask[window.toslices()] = region.read(window)
    return mask


def get_boxes(annotations):
    return [annotation.box for annotation in annotations]


def compress_counts(lengths):
    text = ""
    for index, length in enumerate(lengths):
        value = length - (lengths[index - 2] if index > 2 else 0)
        while not -16 <= value < 16:
            text += chr(48 + 32 + value % 32)
            value //= 32
        text += chr(48 + value % 32)
    return text


def test_dota_with_bom_crlf_and_headers_is_read(tmp_path):
    lines = ["imagesource:GoogleEarth", "gsd:null", "2 3 8 3 8 6 2 6 small-vehicle 0", ""]
    lines += ["25.0 15\t40 15 40 30 25 30 ship", "50 50 60 50 60 60 50 60 harbor 1"]
    (tmp_path / "P1.txt").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")

    annotations = read_annotations(tmp_path, "P1.png", PIXEL_GRID)

    assert [annotation.class_name for annotation in annotations] == ["small-vehicle", "ship"]
    assert get_boxes(annotations) == [(2, 3, 8, 6), (25, 15, 30, 20)]
    assert_array_equal(
        annotations.of_class("Small_Vehicle").read(PIXEL_GRID.full_window), make_box_mask((2, 3, 8, 6))
    )
    assert len(annotations.of_class("small vehicle", "SHIP")) == 2
    assert len(annotations.of_class("harbour")) == 0
    with pytest.raises(InputError, match=r"no class 'smal-vehicle'\..*'small_vehicle'"):
        annotations.of_class("smal-vehicle")


@pytest.mark.parametrize("line", ["1 2 3 4 ship", "0 .1 .1 .2 .1 .2 .2 .1 .2", "nan 1 2 1 2 2 1 2 ship"])
def test_dota_with_invalid_line_reports_line_number(tmp_path, line):
    (tmp_path / "P1.txt").write_text(f"gsd:1\n{line}\n")
    with pytest.raises(InputError, match=r"P1\.txt, line 2"):
        read_annotations(tmp_path / "P1.txt", "P1.png", PIXEL_GRID)


@pytest.mark.parametrize("directories", [("", ""), ("Semantic_masks/images", "Instance_masks/images")])
def test_isaid_separates_adjacent_instances(tmp_path, directories):
    class_colors, instance_colors = np.zeros((2, 3, 300, 30), "uint8")
    class_colors[2, 250:260, 2:10] = 127
    instance_colors[0, 250:260, 2:6], instance_colors[1, 250:260, 6:10] = 75, 75
    class_colors[1:, 0, 29], instance_colors[2, 0, 29] = 63, 9
    image_path = write_numbers(tmp_path / "P1.png", class_colors * 0, origin=None)
    class_path = tmp_path / directories[0] / "P1_instance_color_RGB.png"
    instance_path = tmp_path / directories[1] / "P1_instance_id_RGB.png"
    write_numbers(class_path, class_colors, origin=None)
    write_numbers(instance_path, instance_colors, origin=None)

    for path in (tmp_path, class_path, instance_path):
        annotations = read_annotations(path, image_path)
        assert sorted(get_boxes(annotations.of_class("small-vehicle"))) == [
            (2, 250, 6, 260),
            (6, 250, 10, 260),
        ]
        assert get_boxes(annotations.of_class("Storage Tank")) == [(29, 0, 30, 1)]
        assert_array_equal(annotations.read(Window(0, 0, 30, 300)), class_colors.any(axis=0))
    with pytest.raises(InputError, match="image size, 30x20 px"):
        read_annotations(instance_path, image_path, PIXEL_GRID)
    class_path.unlink()
    with pytest.raises(InputError, match="requires P1_instance_color_RGB"):
        read_annotations(instance_path, image_path)


def test_isaid_with_exif_orientation_uses_display_coordinates(tmp_path):
    colors = make_box_mask((2, 3, 8, 6))[..., None] * np.array([0, 0, 63], np.uint8)
    for name in ("P1.png", "P1_instance_color_RGB.png", "P1_instance_id_RGB.png"):
        write_rotated_image(tmp_path / name, colors)
    assert get_boxes(read_annotations(tmp_path, tmp_path / "P1.png")) == [(2, 3, 8, 6)]


def test_coco_with_exif_orientation_requires_display_size(tmp_path):
    image_path = write_rotated_image(tmp_path / "a.jpg", np.full((20, 30, 3), 99, np.uint8))
    record = {"bbox": [22, 2, 6, 4]}
    path = write_json(tmp_path / "display.json", make_coco(record, width=30, height=20))
    assert get_boxes(read_annotations(path, image_path)) == [(22, 2, 28, 6)]
    with pytest.raises(InputError, match=r"20x30 px.*EXIF orientation"):
        read_annotations(
            write_json(tmp_path / "stored.json", make_coco(record, width=20, height=30)), image_path
        )


def test_coco_reads_polygons_and_boxes_of_requested_image(tmp_path):
    document = make_coco(
        {"segmentation": [[1, 1, 5, 1, 5, 4, 1, 4], [9, 9], [7, 1, 9, 1, 9, 2, 7, 2]]},
        {"segmentation": [], "bbox": [10, 10, 4, 5], "category_id": 6.0, "image_id": 2.0},
        {"bbox": [0, 0, 30, 20], "image_id": 1},
    )
    annotations = read_annotations(
        write_json(tmp_path / "all.json", document, "utf-8-sig"), "a.tif", PIXEL_GRID
    )
    assert get_boxes(annotations) == [(1, 1, 9, 4), (10, 10, 14, 15)]
    expected = make_box_mask((1, 1, 5, 4), (7, 1, 9, 2))
    assert_array_equal(annotations.of_class("plane").read(PIXEL_GRID.full_window), expected)


@pytest.mark.parametrize(
    ("fields", "expected_box"),
    [
        ({"attributes": {"rotation": 90.0}}, (14, 4, 16, 16)),
        ({"attributes": {"rotation": "270"}}, (14, 4, 16, 16)),
        ({"attributes": {"rotation": 90}, "segmentation": [[9, 9, 21, 9, 21, 11, 9, 11]]}, (14, 4, 16, 16)),
        ({"attributes": {"rotation": 90}, "segmentation": [[14, 4, 16, 4, 16, 16, 14, 16]]}, (14, 4, 16, 16)),
        ({"attributes": {"rotation": 0, "occluded": False}}, (9, 9, 21, 11)),
        ({"attributes": None}, (9, 9, 21, 11)),
    ],
)
def test_coco_rotation_attribute_rotates_box_about_center(tmp_path, fields, expected_box):
    path = write_json(tmp_path / "all.json", make_coco({"bbox": [9, 9, 12, 2]} | fields))
    (annotation,) = read_annotations(path, "a.jpg", PIXEL_GRID)
    assert annotation.box == expected_box
    assert_array_equal(annotation.read(PIXEL_GRID.full_window), make_box_mask(expected_box))


def test_coco_positive_rotation_is_clockwise(tmp_path):
    path = write_json(
        tmp_path / "all.json", make_coco({"bbox": [9, 9, 12, 2], "attributes": {"rotation": 45}})
    )
    mask = read_annotations(path, "a.jpg", PIXEL_GRID).read(PIXEL_GRID.full_window)
    assert mask[13, 18]
    assert not mask[6, 18]


def test_labeled_dataset_separates_crowd_regions_from_objects(tmp_path):
    Image.new("RGB", (30, 20), "gray").save(tmp_path / "a.png")
    document = make_coco(
        {"bbox": [0, 0, 2, 2], "iscrowd": "0"},
        {"bbox": [4, 4, 9, 9], "iscrowd": 1},
        {"bbox": [20, 4, 9, 9], "iscrowd": True, "category_id": 6},
    )
    write_json(tmp_path / "annotations.json", document)

    dataset = LabeledImageDataset.open(tmp_path)

    (image,), classes = dataset.images, ["storage tank", "plane"]
    assert [(index, annotation.box) for index, annotation in image.select_objects(classes)] == [
        (1, (0, 0, 2, 2))
    ]
    assert [index for index, _ in image.select_crowd_regions(classes)] == [1, 0]
    assert dataset.class_counts == {"plane": 1}
    with pytest.raises(InputError, match=r"'storage tank'.*iscrowd=1"):
        dataset.validate_classes(classes)


@pytest.mark.parametrize(
    "pattern", ["{}/_annotations.coco.json", "{}/annotations.json", "annotations/{}/instances_default.json"]
)
def test_read_annotations_from_dataset_root_uses_file_of_image_split(tmp_path, pattern):
    for index, split in enumerate(("train", "valid", "test")):
        write_json(tmp_path / pattern.format(split), make_coco({"bbox": [index, 0, 1, 1]}))
    for index, split in enumerate(("train", "valid", "test")):
        annotations = read_annotations(tmp_path, tmp_path / split / "a.jpg", PIXEL_GRID)
        assert get_boxes(annotations) == [(index, 0, index + 1, 1)]


def test_read_annotations_with_several_coco_files_uses_one_that_lists_image(tmp_path):
    for index, name in enumerate("ab"):
        document = make_coco({"bbox": [index, 0, 1, 1]}, file_name=f"{name}.jpg")
        write_json(tmp_path / f"annotations/instances_{name}.json", document)
    assert get_boxes(read_annotations(tmp_path, "b.jpg", PIXEL_GRID)) == [(1, 0, 2, 1)]
    with pytest.raises(InputError, match=r"Both .*instances_a\.json and .*instances_b\.json"):
        read_annotations(tmp_path, "other.jpg", PIXEL_GRID)
    with pytest.raises(InputError, match=r"no annotations for c\.jpg"):
        read_annotations(tmp_path, "c.jpg", PIXEL_GRID)
    preferred_path = write_json(tmp_path / "annotations.json", make_coco())
    assert read_annotations(tmp_path, "other.jpg", PIXEL_GRID).source == preferred_path


@hypothesis_settings
@given(arrays(bool, (20, 30)).filter(np.any), st.sampled_from([list, compress_counts]), st.integers(3, 30))
def test_coco_run_lengths_decode_to_mask_for_any_window_size(
    tmp_path_factory, mask, encode_counts, window_size
):
    lengths = [0] * int(mask[0, 0]) + [len(list(run)) for _, run in groupby(mask.T.flat)]
    document = make_coco({"segmentation": {"size": [20, 30], "counts": encode_counts(lengths)}})
    path = write_json(tmp_path_factory.getbasetemp() / "run_lengths.json", document)
    (annotation,) = read_annotations(path, "a.jpg", PIXEL_GRID)
    rows, columns = np.nonzero(mask)
    assert annotation.box == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert_array_equal(read_in_windows(annotation, window_size), mask)


@hypothesis_settings
@given(
    st.lists(st.tuples(st.integers(-9, 39), st.integers(-9, 29)), min_size=3, max_size=7), st.integers(4, 15)
)
def test_polygon_rasterization_is_independent_of_window_size(tmp_path_factory, points, window_size):
    path = write_json(tmp_path_factory.getbasetemp() / "polygon.geojson", make_feature("Polygon", [points]))
    annotations = read_annotations(path, "a.png", PIXEL_GRID)
    assert_array_equal(read_in_windows(annotations, window_size), annotations.read(PIXEL_GRID.full_window))


@pytest.mark.parametrize(
    ("grid", "crs", "declared_crs"),
    [
        (UTM_GRID, "EPSG:4326", None),
        (UTM_GRID, "EPSG:4326", "urn:ogc:def:crs:OGC:1.3:CRS84"),
        (UTM_GRID, "EPSG:3857", "urn:ogc:def:crs:EPSG::3857"),
        (GCP_GRID, "EPSG:4326", None),
        (PIXEL_GRID, None, None),
    ],
)
def test_geojson_multipolygon_with_hole_maps_to_expected_pixels(tmp_path, grid, crs, declared_crs):
    outer_polygon = [make_ring(2, 2, 12, 12, crs), make_ring(4, 4, 10, 10, crs)]
    inner_polygon = [make_ring(6, 6, 8, 8, crs)]
    features = [
        make_feature("MultiPolygon", [outer_polygon, inner_polygon], Class="Roof", name="Town hall"),
        make_feature("Polygon", [[[*point, 340.5] for point in make_ring(25, 15, 40, 40, crs)]]),
        {"type": "Feature", "properties": None, "geometry": None},
    ]
    document = {"type": "FeatureCollection", "features": features}
    if declared_crs:
        document["crs"] = {"type": "name", "properties": {"name": declared_crs}}
    path = write_json(tmp_path / "a.GeoJSON", document, "utf-8-sig")

    expected = make_box_mask((2, 2, 12, 12), (4, 4, 10, 10), (6, 6, 8, 8), (25, 15, 30, 20))
    assert_array_equal(read_in_windows(open_region(path, grid), 7), expected)
    assert [annotation.class_name for annotation in read_annotations(path, "a.tif", grid)] == [
        "Roof",
        "object",
    ]


def test_open_region_reads_mask_raster(tmp_path):
    mask = make_box_mask((3, 4, 20, 9))
    path = write_numbers(tmp_path / "mask.tif", 255 * mask[None].astype("uint8"))
    assert_array_equal(read_in_windows(open_region(path, UTM_GRID), 8), mask)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (
            make_feature("Polygon", [[point[::-1] for point in make_ring(2, 2, 9, 9, "EPSG:4326")]]),
            r"\(longitude, latitude\)",
        ),
        (make_feature("Polygon", [make_ring(2, 2, 9, 9, UTM_GRID.crs)]), "is not a longitude and latitude"),
        (make_feature("Point", [15, 47]), "feature 1: a Point has no area"),
        (make_feature("Polygon", [[[15, 47], [15, 48]]]), "three or more points"),
        (make_feature("Polygon", 7), "not valid GeoJSON"),
        ({"type": "FeatureCollection", "features": [], "crs": "local"}, "unknown crs"),
        ([1, 2], "neither GeoJSON nor COCO"),
    ],
)
def test_open_region_with_invalid_geojson_reports_cause(tmp_path, document, message):
    with pytest.raises(InputError, match=message):
        open_region(write_json(tmp_path / "a.geojson", document), UTM_GRID)


@pytest.mark.parametrize(
    ("document", "image_name", "message"),
    [
        (make_coco(), "b.jpg", "no images named b.jpg"),
        (make_coco(width=60, height=40), "a.jpg", "at 60x40 px"),
        (make_coco({"bbox": [1, 1, 2, 2], "category_id": 9}), "a.jpg", "annotation 7.*category '9'"),
        (make_coco({"bbox": [1, 1, 2, 2, 0.5]}), "a.jpg", r"bbox must be \[x, y, width, height\]"),
        (make_coco({"bbox": [1, 1, 2, 2], "attributes": {"rotation": "left"}}), "a.jpg", "rotation.*'left'"),
        (make_coco({"bbox": [1, 1, 2, 2], "iscrowd": 2}), "a.jpg", "iscrowd must be 0 or 1"),
        (make_coco({"segmentation": {"counts": [5, 5]}}), "a.jpg", "do not sum"),
        (
            make_coco({"segmentation": {"counts": [5, 595], "size": [30, 20]}}),
            "a.jpg",
            r"expected \[20, 30\]",
        ),
        ({"images": [], "annotations": []}, "a.jpg", "categories"),
    ],
)
def test_read_annotations_with_invalid_coco_reports_cause(tmp_path, document, image_name, message):
    with pytest.raises(InputError, match=message):
        read_annotations(write_json(tmp_path / "all.json", document), image_name, PIXEL_GRID)


@pytest.mark.parametrize(
    ("coco_name", "other_name"),
    [
        ("annotations.json", "instances_results.json"),
        ("_annotations.coco.json", ".__annotations.coco.json"),
        ("instances_default.json", ".ipynb_checkpoints/instances_default-checkpoint.json"),
    ],
)
def test_read_annotations_ignores_hidden_and_lower_priority_files(tmp_path, coco_name, other_name):
    directory = tmp_path / ".cache"
    write_json(directory / coco_name, make_coco({"bbox": [2, 3, 4, 5]}))
    write_json(directory / other_name, [])
    assert [label.box for label in read_annotations(directory, "a.jpg", PIXEL_GRID)] == [(2, 3, 6, 8)]
