import http.server
import os
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform

from imagery import make_reflectance, write_scene
from satzoo.rasters import open_raster
from satzoo.rasters.gdal import CACHE_BYTES, GDAL_ERRORS, format_root_cause
from satzoo.utils.errors import InputError

VRT_TEMPLATE = """<VRTDataset rasterXSize="8" rasterYSize="8" {attributes}>{elements}
<VRTRasterBand dataType="UInt16"><SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename>
</SimpleSource></VRTRasterBand></VRTDataset>"""

IMPORT_SCRIPT = """
import sys, warnings
import rasterio.warp
from rasterio.env import get_gdal_config

state = list(warnings.filters), get_gdal_config("GDAL_CACHEMAX")
import satzoo.rasters
assert state == (warnings.filters, get_gdal_config("GDAL_CACHEMAX"))
satzoo.rasters.open_raster(sys.argv[1])
print(get_gdal_config("GDAL_CACHEMAX"))
"""


@pytest.fixture
def source(tmp_path):
    return write_scene(tmp_path / "source.tif", make_reflectance(8, 8))


@pytest.fixture
def url():
    """Yield the URL of a loopback server, and fail the test if the server receives a request."""
    requested_paths = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/srs"
        server.shutdown()
    assert requested_paths == []


def write_vrt(path, source_name, elements="", attributes=""):
    path.write_text(VRT_TEMPLATE.format(source=source_name, elements=elements, attributes=attributes))
    return path


@pytest.mark.parametrize(
    ("elements", "attributes"),
    [
        ("<SRS>{url}</SRS>", ""),
        ("<srs>\n ESRI::{url}</srs>", ""),
        ("<SRS><![CDATA[/vsicurl/{url}]]></SRS>", ""),
        ('<GCPList Projection="{url}"/>', ""),
        ("<GCPList><Projection>{url}</Projection></GCPList>", ""),
        ("", 'SRS="{url}"'),
    ],
)
@pytest.mark.parametrize("location", ["vrt", "nested_vrt", "sidecar", "sidecar_of_vrt_source"])
def test_srs_url_is_refused_without_request(location, elements, attributes, source, url, tmp_path):
    elements, attributes = elements.format(url=url), attributes.format(url=url)
    if location.startswith("sidecar"):
        path = source
        (tmp_path / "source.tif.aux.xml").write_text(f"<PAMDataset {attributes}>{elements}</PAMDataset>")
    else:
        path = write_vrt(tmp_path / "inner.vrt", source.name, elements, attributes)
    if location in ("nested_vrt", "sidecar_of_vrt_source"):
        path = write_vrt(tmp_path / "outer.vrt", path.name)
    with pytest.raises(InputError, match="has a URL or /vsi path"):
        open_raster(path)


@pytest.mark.parametrize("element", ["SourceSRS", "TargetSRS"])
def test_warped_vrt_with_srs_url_is_refused_without_request(element, source, url, tmp_path):
    path = tmp_path / "warped.vrt"
    with rasterio.open(source) as dataset, WarpedVRT(dataset, crs="EPSG:3857") as warped:
        rasterio.shutil.copy(warped, path, driver="VRT")
    open_raster(path).close()
    path.write_text(re.sub(f"(?<=<{element}>)[^<]*", url, path.read_text()))
    with pytest.raises(InputError, match=element):
        open_raster(path)


def test_overview_file_reference_is_refused_without_request(source, url, tmp_path):
    metadata = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">/vsicurl/{url}</MDI></Metadata>'
    (tmp_path / "source.tif.aux.xml").write_text(f"<PAMDataset>{metadata}</PAMDataset>")
    with pytest.raises(InputError, match="OVERVIEW_FILE"):
        open_raster(source)


def test_vrt_with_url_in_metadata_is_read(source, url, tmp_path):
    elements = f'<SRS>EPSG:32633</SRS><Metadata><MDI key="LICENSE">{url}</MDI></Metadata>'
    with open_raster(write_vrt(tmp_path / "in.vrt", source.name, elements)) as raster:
        assert raster.grid.crs == "EPSG:32633"
        assert raster.tags["LICENSE"] == url


def test_import_changes_no_gdal_or_warnings_state(source):
    environment = {name: value for name, value in os.environ.items() if name != "GDAL_CACHEMAX"}
    output = subprocess.check_output([sys.executable, "-c", IMPORT_SCRIPT, source], env=environment)
    assert int(output) == CACHE_BYTES


def test_gdal_errors_include_private_rasterio_error():
    with pytest.raises(GDAL_ERRORS) as error:
        transform("EPSG:4326", "EPSG:3857", np.zeros(1), np.full(1, 100.0))
    assert type(error.value).__module__ == "rasterio._err"


def test_format_root_cause_of_long_url_omits_secrets():
    error = OSError(f"Cannot open https://user:PASSWORD@host.invalid/a.tif?sig={'TOKEN' * 50}")
    assert format_root_cause(error) == "Cannot open https://host.invalid/a.tif"
