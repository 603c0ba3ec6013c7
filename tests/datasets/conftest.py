"""A loopback STAC API that paginates, serves byte ranges and injects failures."""

import json
import re
import threading
import time
from http.server import ThreadingHTTPServer
from typing import NamedTuple

import numpy as np
import pytest
import yaml
from rasterio.warp import transform_bounds

from http_handler import ContentHandler
from imagery import CRS, ORIGIN, write_numbers
from satzoo.rasters.remote import retries

BAND_CODES = {"red": "B04", "green": "B03", "blue": "B02", "nir": "B08"}
COG_MEDIA_TYPE = "image/tiff; application=geotiff; profile=cloud-optimized"


class Request(NamedTuple):
    path: str
    timestamp: float


class StacServer(ThreadingHTTPServer):
    page_size = 2

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), StacRequestHandler)
        self.directory, self.url = directory, f"http://127.0.0.1:{self.server_port}"
        self.items, self.requests, self.bytes_served = [], [], 0
        self.token = None
        self.supports_query = self.supports_ranges = True
        # Maps a request path to an HTTP status, "truncate", "disconnect", or None for a normal response.
        self.get_failure = lambda path: None
        self.get_retry_after = lambda: None  # Returns the header value for a failure status.

    def add_item(
        self, name, day, reflectance, *, cloud_cover=1.0, baseline="02.12", stored_offset=0.0,
        declared_offset=None, origin=ORIGIN, scl=None, **properties,
    ):  # fmt: skip
        """Add an Earth Search item if `declared_offset` is set, and otherwise a Planetary Computer item."""
        height, width, _ = reflectance.shape
        digital_numbers = np.nan_to_num((reflectance - stored_offset) * 10_000).round().astype("uint16")
        assets = {}
        for band, (common_name, code) in zip(
            np.moveaxis(digital_numbers, 2, 0), BAND_CODES.items(), strict=True
        ):
            key = code if declared_offset is None else common_name
            assets[key] = self._write_asset(name, code, band, origin, pixel_size=10)
            assets[key]["eo:bands"] = [{"name": key, "common_name": common_name}]
            if declared_offset is not None:
                assets[key]["raster:bands"] = [{"nodata": 0, "scale": 0.0001, "offset": declared_offset}]
        if scl is not None:
            assets["SCL"] = self._write_asset(
                name, "SCL", scl[::2, ::2].astype("uint8"), origin, pixel_size=20
            )
        west, north = origin
        bbox = transform_bounds(CRS, "EPSG:4326", west, north - 10 * height, west + 10 * width, north)
        properties |= {"datetime": f"{day}T10:07:53.782000Z", "platform": "sentinel-2b", "proj:epsg": 32633}
        properties |= {"eo:cloud_cover": cloud_cover} | (
            {"s2:processing_baseline": baseline} if baseline else {}
        )
        item = {"type": "Feature", "stac_version": "1.0.0", "id": name, "collection": "sentinel-2-l2a"}
        self.items.append(item | {"bbox": bbox, "properties": properties, "assets": assets, "links": []})
        return self.items[-1]

    def write_definition(self, **overrides):
        """Write a dataset definition for this server and return its path."""
        token_settings = {"token_url": f"{self.url}/token"} if self.token else {}
        settings = {
            "catalogue": {"url": self.url, "collection": "sentinel-2-l2a", **token_settings},
            "terms": "Contains modified Copernicus Sentinel data",
            "bands": list(BAND_CODES),
            "size": 32,
            "max_cloud": 9,
            "splits": {"train": 1},
            "domains": {"summer": {"dates": ["2019-06-01", "2019-06-30"]}},
            "areas": {"styria": [14.9, 46.8, 15.2, 47.1]},
        }
        path = self.directory / "valley.yaml"
        path.write_text(yaml.safe_dump(settings | overrides, sort_keys=False))
        return path

    def list_requests(self, path_fragment):
        return [request for request in self.requests if path_fragment in request.path]

    def handle_error(self, request, client_address):
        """Ignore clients that disconnect after an injected failure."""

    def _write_asset(self, name, code, digital_numbers, origin, pixel_size):
        path = self.directory / "files" / name / f"{code}.tif"
        block_options = {"tiled": True, "blockxsize": 64, "blockysize": 64}
        write_numbers(path, digital_numbers[None], origin=origin, resolution=pixel_size, **block_options)
        return {
            "href": f"{self.url}/files/{name}/{code}.tif",
            "type": COG_MEDIA_TYPE,
            "proj:shape": digital_numbers.shape,
            "proj:transform": [pixel_size, 0, origin[0], 0, -pixel_size, origin[1]],
        }


class StacRequestHandler(ContentHandler):
    def do_GET(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        server.requests.append(Request(path, time.monotonic()))
        self.failure = server.get_failure(path)
        if self.failure == "disconnect":
            return
        if isinstance(self.failure, int):
            # Some servers repeat the request URL in the body of an error.
            self.send_content(self.failure, self.path.encode(), {"Retry-After": server.get_retry_after()})
        elif path.startswith("/files/"):
            self.send_file(server.directory / path[1:], query)
        elif path == "/":
            self.send_json(self.create_landing_page())
        elif path == "/search":
            self.send_json(self.create_search_page(json.loads(body)))
        elif path == "/token":
            self.send_json({"token": server.token})
        else:
            self.send_content(200, b"<html>Welcome</html>")

    do_POST = do_GET

    def create_landing_page(self):
        classes = ["core", "item-search", *["item-search#query"] * self.server.supports_query]
        search_link = {"rel": "search", "type": "application/geo+json", "href": f"{self.server.url}/search"}
        return {
            "type": "Catalog",
            "id": "loopback",
            "description": "Synthetic scenes",
            "stac_version": "1.0.0",
            "conformsTo": [f"https://api.stacspec.org/v1.0.0/{name}" for name in classes],
            "links": [search_link | {"method": "POST"}],
        }

    def create_search_page(self, parameters):
        start_time, end_time = parameters["datetime"].split("/")
        west, south, east, north = parameters["bbox"]
        max_cloud = parameters.get("query", {}).get("eo:cloud_cover", {}).get("lte", 100)
        matches = [
            item
            for item in self.server.items
            if item["collection"] in parameters["collections"]
            and start_time <= item["properties"]["datetime"] <= end_time
            and item["properties"]["eo:cloud_cover"] <= max_cloud
            and (item["bbox"][0] < east and west < item["bbox"][2])
            and (item["bbox"][1] < north and south < item["bbox"][3])
        ]
        start = parameters.get("next", 0)
        stop = start + self.server.page_size
        next_link = {"rel": "next", "method": "POST", "href": f"{self.server.url}/search"}
        links = [next_link | {"body": parameters | {"next": stop}}] if stop < len(matches) else []
        return {"type": "FeatureCollection", "features": matches[start:stop], "links": links}

    def send_file(self, path, query):
        if query != (self.server.token or "") or not path.is_file():
            return self.send_content(403 if path.is_file() else 404)
        content = path.read_bytes()
        if not self.server.supports_ranges:
            return self.send_content(200, content)
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"])
        start, stop = int(byte_range[1]), min(int(byte_range[2]) + 1, len(content))
        headers = {"Content-Range": f"bytes {start}-{stop - 1}/{len(content)}"}
        return self.send_content(206, content[start:stop], headers)

    def send_json(self, document):
        self.send_content(200, json.dumps(document).encode())


@pytest.fixture
def stac_server(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "INITIAL_BACKOFF_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with StacServer(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
