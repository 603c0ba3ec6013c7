import json
import time
from collections import Counter, defaultdict
from datetime import date
from email.utils import formatdate
from itertools import count

import numpy as np
import pytest
import rasterio.shutil

from imagery import ORIGIN, make_reflectance
from satzoo.datasets.manifest import read_dataset_provenance
from satzoo.datasets.tiling.config import read_definition
from satzoo.rasters import ReadOptions, open_raster
from satzoo.utils.errors import InputError
from satzoo.workflows.fetch import estimate_fetch, fetch

JUNE, DECEMBER = "2019-06-30", "2019-12-10"
SEASONS = {"summer": {"dates": ["2019-06-01", JUNE]}, "winter": {"dates": ["2019-12-01", "2019-12-31"]}}
SUMMER, WINTER = make_reflectance(64, 64), make_reflectance(64, 64, seed=1)


def shift_origin_east(meters):
    return ORIGIN[0] + meters, ORIGIN[1]


def assert_tile_matches(directory, tile, scene):
    with open_raster(directory / tile.path) as raster:
        expected = scene[tile.row : tile.row + 32, tile.column : tile.column + 32]
        np.testing.assert_allclose(raster.read().reflectance, expected, atol=1e-6)


def inject_failure(server, failure, path_fragment, request_indexes):
    """Fail the requests with the given zero-based indexes, counted for each matching path."""
    counters = defaultdict(count)
    server.get_failure = lambda path: (
        failure if path_fragment in path and next(counters[path]) in request_indexes else None
    )


def read_all_text(directory):
    return "".join(path.read_text(errors="ignore") for path in directory.rglob("*") if path.is_file())


def test_fetch_paginated_search_pairs_scenes_with_lowest_cloud_cover(stac_server, tmp_path):
    for index, cloud_cover in enumerate([8, 5, 30, 7]):
        stac_server.add_item(f"hazy{index}", JUNE, SUMMER + 0.1, cloud_cover=cloud_cover)
    stac_server.add_item("june", JUNE, SUMMER, cloud_cover=0.5)
    stac_server.add_item("july", "2019-07-01", SUMMER + 0.1, cloud_cover=0)
    stac_server.add_item("december", DECEMBER, WINTER, baseline="05.00", stored_offset=-0.1)

    manifest = fetch(stac_server.write_definition(domains=SEASONS, paired=True), tmp_path / "out")

    assert Counter(tile.scene for tile in manifest.tiles) == {"summer/june": 4, "winter/december": 4}
    for tile in manifest.tiles:
        assert_tile_matches(tmp_path / "out", tile, SUMMER if tile.domain == "summer" else WINTER)
    assert len(stac_server.list_requests("/search")) == 3
    assert stac_server.list_requests("hazy") == []
    assert read_dataset_provenance(tmp_path / "out")[1] == "Contains modified Copernicus Sentinel data"


@pytest.mark.parametrize(
    "item_fields",
    [
        {"baseline": "02.14", "declared_offset": 0},
        {"baseline": "04.00", "stored_offset": -0.1},
        {"baseline": "05.00", "stored_offset": -0.1, "declared_offset": -0.1},
        {"baseline": "05.09", "declared_offset": -0.1, "earthsearch:boa_offset_applied": True},
        {"baseline": None, "sentinel:product_id": "S2A_MSIL2A_20190630T101031_N0212_R022_T33TWM_2019"},
    ],
)
def test_fetch_any_offset_metadata_gives_same_reflectance(stac_server, tmp_path, item_fields):
    stac_server.add_item("june", JUNE, SUMMER, **item_fields)
    (tile,) = fetch(stac_server.write_definition(), tmp_path / "out", limit=1).tiles
    assert_tile_matches(tmp_path / "out", tile, SUMMER)


@pytest.mark.parametrize("item_fields", [{"baseline": None}, {"baseline": "05.00", "declared_offset": -0.1}])
def test_fetch_unknown_or_incorrect_offset_requires_option(stac_server, tmp_path, item_fields):
    dark_scene, output_directory = (SUMMER / 2).round(4), tmp_path / "out"
    stac_server.add_item("june", JUNE, dark_scene, **item_fields)
    with pytest.raises(InputError, match="--offset 0"):
        fetch(stac_server.write_definition(), output_directory)
    manifest = fetch(stac_server.write_definition(), output_directory, options=ReadOptions(offset=0))
    assert_tile_matches(output_directory, manifest.tiles[3], dark_scene)


def test_fetch_tile_with_nodata_is_taken_from_next_scene(stac_server, tmp_path):
    incomplete_scene = SUMMER.copy()
    incomplete_scene[40, 40] = np.nan
    stac_server.add_item("incomplete", JUNE, incomplete_scene, cloud_cover=0)
    stac_server.add_item("complete", JUNE, SUMMER, cloud_cover=3)
    manifest = fetch(stac_server.write_definition(), tmp_path / "out")
    assert [tile.scene for tile in manifest.tiles] == ["summer/incomplete"] * 3 + ["summer/complete"]
    assert manifest.dropped == {}


def test_estimate_counts_each_location_inside_areas_once(stac_server):
    stac_server.add_item("west", JUNE, SUMMER, cloud_cover=0)
    stac_server.add_item("east", JUNE, SUMMER, origin=shift_origin_east(500))
    assert estimate_fetch(stac_server.write_definition()).tiles["summer"]["train"] == 6
    narrow_definition = stac_server.write_definition(areas={"a": [14, 46, 15.004, 47]})
    assert estimate_fetch(narrow_definition).tiles["summer"]["train"] == 2


def test_fetch_with_limit_downloads_only_required_ranges(stac_server, tmp_path):
    stac_server.add_item("june", JUNE, make_reflectance(512, 512))
    assert len(fetch(stac_server.write_definition(), tmp_path / "out", limit=2).tiles) == 2
    assert stac_server.bytes_served < 0.15 * 512 * 512 * 4 * 2


def test_fetch_from_server_without_range_support_raises(stac_server, tmp_path):
    stac_server.add_item("june", JUNE, make_reflectance(128, 128))
    stac_server.supports_ranges = False
    with pytest.raises(InputError, match="does not support range requests"):
        fetch(stac_server.write_definition(), tmp_path / "out")


@pytest.mark.parametrize("failure", [503, 429, "truncate", "disconnect"])
def test_fetch_transient_failure_is_retried(stac_server, tmp_path, failure):
    scene = make_reflectance(192, 128)
    stac_server.add_item("june", JUNE, scene)
    inject_failure(stac_server, failure, "/", request_indexes=(0, 2, 3))
    manifest = fetch(stac_server.write_definition(), tmp_path / "out")
    assert len(manifest.tiles) == 24
    for tile in manifest.tiles:
        assert_tile_matches(tmp_path / "out", tile, scene)


@pytest.mark.parametrize(
    ("path_fragment", "request_index", "status", "header_format"),
    [
        ("/search", 0, 429, "seconds"),
        ("/token", 0, 503, "date"),
        ("B04.tif", 1, 429, "seconds"),
        ("/search", 0, 403, "seconds"),
    ],
)
def test_fetch_with_retry_after_delays_next_request(
    stac_server, tmp_path, path_fragment, request_index, status, header_format
):
    stac_server.token = "sig=first"
    stac_server.add_item("june", JUNE, make_reflectance(128, 128))
    inject_failure(stac_server, status, path_fragment, [request_index])
    stac_server.get_retry_after = lambda: (
        "1" if header_format == "seconds" else formatdate(time.time() + 2, usegmt=True)
    )
    assert len(fetch(stac_server.write_definition(), tmp_path / "out").tiles) == 16
    rejected_request, next_request, *_ = stac_server.list_requests(path_fragment)[request_index:]
    assert next_request.timestamp - rejected_request.timestamp >= 1


@pytest.mark.parametrize("retry_after", ["invalid", "-5", "Sun, 06 Nov 1994 08:49:37 GMT"])
def test_fetch_with_invalid_or_past_retry_after_uses_backoff(stac_server, retry_after):
    stac_server.add_item("june", JUNE, SUMMER)
    inject_failure(stac_server, 429, "/search", range(10))
    stac_server.get_retry_after = lambda: retry_after
    assert estimate_fetch(stac_server.write_definition()).scenes == 1
    assert len(stac_server.list_requests("/search")) == 11


def test_fetch_with_long_retry_after_stops_without_skipping_scene(stac_server, tmp_path):
    stac_server.add_item("june", JUNE, SUMMER)
    inject_failure(stac_server, 429, ".tif", [0])
    stac_server.get_retry_after = lambda: "3600"
    with pytest.raises(InputError, match="Repeat the command in 3,600 s"):
        fetch(stac_server.write_definition(), tmp_path / "out", skip_unreadable=True)
    assert len(stac_server.list_requests(".tif")) == 1


def test_fetch_failure_of_one_band_cancels_retry_delay_of_others(stac_server, tmp_path):
    stac_server.add_item("june", JUNE, make_reflectance(128, 128))
    stac_server.get_retry_after = lambda: "500"
    stac_server.get_failure = lambda path: (
        (404 if "B08" in path else 429)
        if ".tif" in path and len(stac_server.list_requests(path)) > 1
        else None
    )
    start_time = time.monotonic()
    with pytest.raises(InputError, match=r"B08\.tif could not be read \(HTTP 404\)"):
        fetch(stac_server.write_definition(), tmp_path / "out")
    assert time.monotonic() - start_time < 250


def test_fetch_expired_token_is_renewed_and_not_stored(stac_server, tmp_path):
    stac_server.token = "sig=first"
    stac_server.add_item("a", JUNE, SUMMER)
    stac_server.add_item("b", JUNE, SUMMER, origin=shift_origin_east(640))

    def expire_token(path):
        if path.startswith("/files/b/"):
            stac_server.token = "sig=second"

    stac_server.get_failure = expire_token
    assert len(fetch(stac_server.write_definition(), tmp_path / "out").tiles) == 8
    assert "sig=" not in read_all_text(tmp_path / "out")


@pytest.mark.parametrize("failure", [403, 500, "disconnect"])
@pytest.mark.parametrize("path_fragment", ["/search", "/token", "/files/b/"])
def test_fetch_command_output_contains_no_secret(stac_server, run_command, tmp_path, path_fragment, failure):
    stac_server.token = "sig=SECRET"
    stac_server.add_item("a", JUNE, SUMMER)["links"] = [
        {"rel": "self", "href": f"{stac_server.url}?key=SECRET"}
    ]
    stac_server.add_item("b", JUNE, SUMMER, origin=shift_origin_east(640))
    url = stac_server.url.replace("//", "//user:SECRET@")
    catalog = {
        "url": f"{url}/?key=SECRET",
        "token_url": f"{url}/token?key=SECRET",
        "collection": "sentinel-2-l2a",
    }
    arguments = [
        "data",
        "fetch",
        stac_server.write_definition(catalogue=catalog),
        "--out",
        tmp_path / "data/out",
    ]
    stac_server.get_failure = lambda path: failure if path_fragment in path else None

    failed_result = run_command(*arguments)
    assert "could not be read" in failed_result.stderr
    assert "SECRET" not in failed_result.output + read_all_text(tmp_path / "data")

    stac_server.get_failure = lambda path: failure if "/files/b/" in path else None
    result = run_command(*arguments, "--skip-unreadable", "--json")
    assert list(json.loads(result.stdout)["skipped"]) == ["summer/b"]
    assert "SECRET" not in result.output + read_all_text(tmp_path / "data")


def test_fetch_after_failed_search_repeats_only_that_search(stac_server, tmp_path):
    stac_server.add_item("june", JUNE, SUMMER)
    stac_server.add_item("december", DECEMBER, WINTER)
    definition_path = stac_server.write_definition(domains=SEASONS)
    inject_failure(stac_server, 504, "/search", range(1, 7))
    with pytest.raises(InputError, match="HTTP 504"):
        fetch(definition_path, tmp_path / "out")

    stac_server.requests.clear()
    manifest = fetch(definition_path, tmp_path / "out")
    assert len(stac_server.list_requests("/search")) == 1
    assert manifest == fetch(definition_path, tmp_path / "uninterrupted")
    assert list(tmp_path.glob(".*")) == []


def test_fetch_with_presigned_assets_searches_again_for_new_signatures(stac_server, tmp_path):
    item, definition_path = stac_server.add_item("june", JUNE, SUMMER), stac_server.write_definition()

    def sign_assets(signature):
        for asset in item["assets"].values():
            asset["href"] = f"{asset['href'].partition('?')[0]}?{signature}"

    stac_server.token = "sig=current"
    sign_assets("sig=expired")
    with pytest.raises(InputError, match="HTTP 403"):
        fetch(definition_path, tmp_path / "out")
    sign_assets("sig=current")
    assert len(fetch(definition_path, tmp_path / "out").tiles) == 4


def test_fetch_after_failed_download_resumes_without_repeating_requests(stac_server, tmp_path):
    stac_server.add_item("a", JUNE, SUMMER)
    stac_server.add_item("b", JUNE, WINTER, origin=shift_origin_east(640))
    definition_path, output_directory = stac_server.write_definition(), tmp_path / "out"
    inject_failure(stac_server, 500, "/b/B04", range(6))
    with pytest.raises(InputError, match=r"files/b/B04\.tif could not be read.*Repeat the command"):
        fetch(definition_path, output_directory)
    assert not output_directory.exists()

    stac_server.requests.clear()
    manifest = fetch(definition_path, output_directory)
    assert stac_server.requests == stac_server.list_requests("/files/b/")
    assert manifest == fetch(definition_path, tmp_path / "uninterrupted")

    stac_server.requests.clear()
    assert fetch(definition_path, output_directory) == manifest
    assert stac_server.requests == []


def test_fetch_with_overwrite_keeps_user_files(stac_server, tmp_path):
    stac_server.add_item("june", JUNE, SUMMER)
    fetch(stac_server.write_definition(), tmp_path / "out")
    (tmp_path / "out/train/summer/notes.txt").write_text("notes")
    fetch(stac_server.write_definition(), tmp_path / "out", limit=1, overwrite=True)
    names = sorted(path.name for path in (tmp_path / "out/train/summer").iterdir())
    assert names == ["june_r00000_c00000.tif", "notes.txt"]


@pytest.mark.parametrize("content", [None, b"<html>Sign in</html>"])
def test_fetch_with_skip_unreadable_skips_missing_or_corrupt_file(stac_server, tmp_path, content):
    stac_server.add_item("broken", JUNE, SUMMER, cloud_cover=0)
    stac_server.add_item("valid", JUNE, SUMMER)
    broken_path = tmp_path / "files/broken/B08.tif"
    if content:
        broken_path.write_bytes(content)
    else:
        broken_path.unlink()
    manifest = fetch(stac_server.write_definition(), tmp_path / "out", skip_unreadable=True)
    assert {tile.scene for tile in manifest.tiles} == {"summer/valid"}
    assert "broken/B08.tif" in manifest.skipped["summer/broken"]
    assert ("HTTP 404" in manifest.skipped["summer/broken"]) == (content is None)


def test_estimate_without_query_extension_filters_cloud_cover_locally(stac_server):
    stac_server.supports_query = False
    stac_server.add_item("clear", JUNE, SUMMER)
    stac_server.add_item("cloudy", JUNE, SUMMER, cloud_cover=40, origin=shift_origin_east(640))
    estimate = estimate_fetch(stac_server.write_definition())
    assert (estimate.scenes, list(estimate.skipped)) == (1, ["summer/cloudy"])


def test_fetch_item_without_projection_and_with_unsafe_id_gets_safe_path(stac_server, tmp_path):
    item = stac_server.add_item("june", JUNE, SUMMER)
    item["id"] = "../=up"
    del item["properties"]["proj:epsg"]
    manifest = fetch(stac_server.write_definition(), tmp_path / "out")
    assert manifest.tiles[0].path == "train/summer/up_r00000_c00000.tif"


def test_fetch_asset_with_local_path_is_rejected(stac_server, tmp_path):
    stac_server.add_item("june", JUNE, SUMMER)["assets"]["B04"]["href"] = str(tmp_path / "files/june/B04.tif")
    with pytest.raises(InputError, match="red is not a GeoTIFF at an http"):
        fetch(stac_server.write_definition(), tmp_path / "out")


def test_fetch_land_cover_filter_trains_on_scl_asset(stac_server, tmp_path):
    barren_scene = SUMMER * [3, 2, 2, 1]
    mixed_scene = np.concatenate([SUMMER[:, :32], barren_scene[:, 32:]], axis=1)
    stac_server.add_item("mixed", JUNE, mixed_scene, scl=np.repeat([[4, 5]], 32, axis=1).repeat(64, axis=0))
    stac_server.add_item("barren", DECEMBER, barren_scene, scl=np.full((64, 64), 5))
    domains = {"vegetation": SEASONS["summer"], "barren": SEASONS["winter"]}
    manifest = fetch(stac_server.write_definition(domains=domains, land_cover={}), tmp_path / "out")
    assert Counter(tile.domain for tile in manifest.tiles) == {"vegetation": 2, "barren": 4}
    assert manifest.dropped == {"other land cover": 2}


def test_fetch_command_dry_run_predicts_default_output(stac_server, run_command, tmp_path, monkeypatch):
    stac_server.add_item("june", JUNE, SUMMER)
    monkeypatch.chdir(tmp_path)
    arguments = [
        "data",
        "fetch",
        stac_server.write_definition(),
        "--limit",
        "3",
        "--bands",
        "B8,red",
        "--json",
    ]

    estimate = json.loads(run_command(*arguments, "--dry-run").stdout)
    assert stac_server.list_requests(".tif") == []
    assert not (tmp_path / "datasets").exists()

    summary = json.loads(run_command(*arguments).stdout)
    assert summary["tiles"] == estimate["tiles"] == {"summer": {"train": 3, "validation": 0, "test": 0}}
    tile_paths = list((tmp_path / "datasets/valley/train/summer").iterdir())
    assert estimate["bytes"] == pytest.approx(sum(path.stat().st_size for path in tile_paths), rel=0.5)
    with open_raster(tile_paths[0]) as raster:
        assert raster.band_names == ("nir", "red")


def test_fetch_empty_search_raises_and_leaves_no_files(stac_server, tmp_path):
    with pytest.raises(InputError, match="has no summer scene in sentinel-2-l2a"):
        fetch(stac_server.write_definition(), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["valley.yaml"]


def test_estimate_with_html_response_reports_incorrect_url(stac_server):
    catalog = {"url": f"{stac_server.url}/home", "collection": "x"}
    with pytest.raises(InputError, match="does not respond like a STAC API"):
        estimate_fetch(stac_server.write_definition(catalogue=catalog))


def test_estimate_with_status_404_is_not_retried(stac_server):
    stac_server.get_failure = lambda path: 404
    with pytest.raises(InputError, match="HTTP 404"):
        estimate_fetch(stac_server.write_definition())
    assert len(stac_server.requests) == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"max_clouds": 3}, "Did you mean 'max_cloud'"),
        ({"bands": ["gren"]}, "Did you mean 'green'"),
        ({"paired": True}, "requires two domains"),
        ({"areas": {"a": [15, 47, 14, 48]}}, "west, south, east, north"),
        ({"areas": {}}, "summer has no `areas`"),
        ({"domains": {"../up": SEASONS["summer"]}}, "not a valid directory name"),
        ({"domains": {"a": {"dates": [DECEMBER, JUNE]}}}, "is after"),
        ({"catalogue": {"url": "user:SECRET@127.0.0.1", "collection": "x"}}, r"url: .* or https://\.$"),
    ],
)
def test_estimate_invalid_definition_raises_before_any_request(stac_server, overrides, message):
    with pytest.raises(InputError, match=message):
        estimate_fetch(stac_server.write_definition(**overrides))
    assert stac_server.requests == []


@pytest.mark.parametrize(
    ("name", "start_months", "max_cloud", "band_count", "tile_count"),
    [
        ("alps", [(2019, 6), (2019, 12)], 9, 4, 2 * 3936),
        ("scandinavia", [(2020, 6), (2020, 2)], 0.5, 4, 2 * 9000),
        ("landcover", [(2019, 6), (2019, 6)], 0.5, 4, 20_000),
        ("world", [(2018, month) for month in (1, 4, 7, 10)], 2, 3, 285_768),
    ],
)
def test_bundled_definition_matches_paper(name, start_months, max_cloud, band_count, tile_count):
    definition, _ = read_definition(name)
    start_dates = [domain.dates[0] for domain in definition.domains.values()]
    assert start_dates == [date(year, month, 1) for year, month in start_months]
    assert (definition.max_cloud, len(definition.bands), definition.size) == (max_cloud, band_count, 512)
    assert definition.count * len(definition.domains) == tile_count


@pytest.mark.parametrize(
    "creation_options",
    [{"driver": "COG", "blocksize": 128}, {"driver": "GTiff", "tiled": False}],
    ids=["cog", "striped"],
)
def test_fetch_cog_or_striped_layout_gives_same_pixels(stac_server, tmp_path, creation_options):
    scene = make_reflectance(256, 256)
    stac_server.add_item("june", JUNE, scene)
    band_path = tmp_path / "files/june/B04.tif"
    rasterio.shutil.copy(band_path.rename(tmp_path / "original.tif"), band_path, **creation_options)
    manifest = fetch(stac_server.write_definition(size=256), tmp_path / "out")
    with open_raster(tmp_path / "out" / manifest.tiles[0].path) as raster:
        np.testing.assert_allclose(raster.read().reflectance, scene, atol=1e-6)
    assert len(stac_server.list_requests("B04.tif")) <= 6
