"""Scenes at `http://` and `s3://` URLs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from rasterio.windows import Window

import satzoo
from batches import TRANSLATOR, parse_jsonl, read_outputs, write_scenes
from imagery import RGBN, make_reflectance, write_scene
from satzoo.rasters import open_raster
from satzoo.utils.errors import InputError

TILED = {"tiled": True, "blockxsize": 64, "blockysize": 64}


@pytest.fixture(params=["http", "s3"])
def base_url(request, server):
    """Return the URL of the directory `data`."""
    if request.param == "http":
        return f"{server.url}/data"
    Path("private").symlink_to("data")
    return "s3://private"


def write_item(path, href_pattern):
    """Write one file per band into `data`, and a STAC item with an offset that refers to them."""
    reflectance, assets = make_reflectance(48, 48), {}
    for index, name in enumerate(RGBN):
        write_scene(f"data/{name}.tif", reflectance[..., [index]] + 0.1, None)
        units = {"scale": 0.0001, "offset": -0.1, "nodata": 0}
        assets[name] = {"href": href_pattern.format(name), "raster:bands": [units]}
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps({"id": "scene", "properties": {}, "assets": assets}))


def test_window_of_url_downloads_only_its_blocks(base_url, server):
    path, window = write_scene("data/a b.tif", make_reflectance(512, 512), **TILED), Window(70, 200, 20, 20)
    with open_raster(f"{base_url}/a b.tif") as remote, open_raster(path) as local:
        np.testing.assert_array_equal(remote.read_digital_numbers(window), local.read_digital_numbers(window))
    assert server.bytes_served < path.stat().st_size / 20


def test_translate_masked_url_despite_transient_failures_equals_local_file(base_url, server):
    valid = np.indices((96, 96))[0] > 10
    write_scene("data/a.tif", make_reflectance(96, 96), valid=valid, scale=2e-4, **TILED)
    failures = [503, None, "truncate", 500]
    server.get_failure = lambda _: failures.pop(0) if failures else None
    remote = satzoo.translate(TRANSLATOR, f"{base_url}/a.tif", "remote.tif")
    assert remote.read_bytes() == satzoo.translate(TRANSLATOR, "data/a.tif", "local.tif").read_bytes()
    assert not failures


def test_stac_item_with_relative_assets_equals_local_item(base_url):
    write_item("data/catalog/item.json", "../{}.tif")
    remote = satzoo.translate(TRANSLATOR, f"{base_url}/catalog/item.json", "remote.tif")
    assert (
        remote.read_bytes()
        == satzoo.translate(TRANSLATOR, "data/catalog/item.json", "local.tif").read_bytes()
    )


def test_stac_api_item_without_suffix_or_range_support_is_read(base_url, server):
    write_item("items/scene", f"{base_url}/{{}}.tif")
    with open_raster(f"{server.url}/items/scene") as scene:
        pixels = scene.read(bands=scene.find_bands(RGBN))
    np.testing.assert_allclose(pixels.reflectance, make_reflectance(48, 48), atol=1e-6)


def test_remote_photograph_has_its_exif_orientation(server):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.uint8(255 * make_reflectance(16, 24, 3))).save("a.jpg", exif=exif)
    with open_raster(f"{server.url}/a.jpg") as remote, open_raster("a.jpg") as local:
        assert (remote.height, remote.width) == (24, 16)
        np.testing.assert_array_equal(remote.read().reflectance, local.read().reflectance)


def test_remote_document_cannot_refer_to_local_files(server, tmp_path):
    write_item("items/scene", f"file://{tmp_path}/data/{{}}.tif")
    with pytest.raises(InputError, match="not at an https:// or s3:// URL"):
        open_raster(f"{server.url}/items/scene")
    Path("a.tif").write_text(f"<VRTDataset><SourceFilename>{tmp_path}/data/red.tif</SourceFilename>")
    with pytest.raises(InputError, match="is not a GeoTIFF"):
        open_raster(f"{server.url}/a.tif")


def test_local_item_and_path_object_cause_no_request(base_url, server):
    write_item("local/item.json", f"{base_url}/{{}}.tif")
    with pytest.raises(InputError, match="follows no links"):
        open_raster("local/item.json")
    with pytest.raises(InputError, match="not a local file"):
        open_raster(Path(f"{base_url}/red.tif"))
    assert server.request_paths == []


def test_object_replaced_while_open_raises(base_url):
    path, other_path = write_scenes("data", "ab", size=128, **TILED)
    with open_raster(f"{base_url}/a.tif") as scene:
        shutil.copyfile(other_path, path)
        with pytest.raises(InputError, match="was replaced while it was being read"):
            scene.read()


def test_s3_prefix_is_a_directory_for_translate_and_tile():
    write_scenes("private/in", ["summer/a", "summer/b", "winter/a"])
    Path("private/in/notes.txt").touch()
    for name, source in [("local", "private/in"), ("remote", "s3://private/in/")]:
        satzoo.translate(TRANSLATOR, source, f"{name}/translated")
        manifest = satzoo.tile(source, f"{name}/tiles", size=24, splits=(1, 0, 0), paired=False)
        assert len(manifest.tiles) == 12
        Path(name, "tiles/manifest.json").unlink()  # Its job digest depends on the source.
    assert read_outputs("remote") == read_outputs("local")


def test_s3_key_with_parent_segments_is_not_listed():
    write_scenes("private/in", ["a", "__parent__/b"])
    assert [result["output"] for result in satzoo.translate(TRANSLATOR, "s3://private/in/", "out")] == [
        "out/a.tif"
    ]


@pytest.mark.parametrize(("sends_etag", "expected_log"), [(True, "Skipped 1 of 2"), (False, "")])
def test_rerun_skips_only_urls_with_unchanged_etag(server, run_command, sends_etag, expected_log):
    server.sends_etag = sends_etag
    first_path, second_path = write_scenes("data", "ab")
    arguments = ["translate", TRANSLATOR, f"{server.url}/data/a.tif", f"{server.url}/data/b.tif", "out"]
    run_command(*arguments)
    shutil.copyfile(first_path, second_path)
    assert run_command(*arguments).stderr.partition(" scenes")[0] == expected_log
    assert Path("out/b.tif").read_bytes() == Path("out/a.tif").read_bytes()


def test_credentials_reach_no_message_or_output(server, run_command, monkeypatch):
    write_scenes("data", "a")
    Path("data/corrupt.tif").write_bytes(b"II*\0" * 9)
    write_scenes("private", "b")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIASECRETWRONG")
    base_url = server.url.replace("//", "//user:SECRET@")
    urls = [f"{base_url}/data/{name}.tif?sig=SECRET" for name in ("a", "corrupt", "missing")]
    urls += ["s3://private/b.tif", "s3://KEY:SECRET@private/c.tif"]
    runs = [
        run_command("translate", TRANSLATOR, *urls, "out/translated", "--jsonl"),
        run_command(
            "detect", *urls, "--jsonl", "--map=out/maps", "--regions=out/a.json", "--report=out/a.html"
        ),
    ]
    for run in runs:
        scored, corrupt, missing, denied, invalid = parse_jsonl(run.stdout)
        assert (scored["path"], scored["error"]) == (f"{server.url}/data/a.tif", None)
        assert ("corrupt" in corrupt["error"], "HTTP 404" in missing["error"]) == (True, True)
        assert "(HTTP 403). Check the URL and the credentials." in denied["error"]
        assert "not a valid S3 URL" in invalid["error"]
        assert "SECRET" not in run.stdout + run.stderr
    for path in filter(Path.is_file, Path("out").rglob("*")):
        assert b"SECRET" not in path.read_bytes() + bytes(path)


def test_anonymous_s3_request_has_no_signature(server, monkeypatch):
    write_scenes("public", "a")
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "YES")
    server.get_failure = lambda request: 400 if "Authorization" in request.headers else None
    assert satzoo.data_info("s3://public/a.tif")["path"] == "s3://public/a.tif"
