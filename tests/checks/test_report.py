"""The HTML report of `detect`: its contents, and its viewer in headless Chromium."""

import hashlib
import io
import os
import shutil
from importlib.metadata import version

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from bright import BrightnessDetector
from edits import paste_clone, render_picture
from imagery import make_reflectance, write_scene
from satzoo import detect
from satzoo.inference.detection import preview
from satzoo.reports import detection_results

ORIGINAL = make_reflectance(128, 160)
SOURCE, TARGET = (40, 45), (118, 80)
MARKUP = "<img src=x onerror=document.title=1>"
CHROMIUM_ARGUMENTS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--window-size=1000,1400"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)
XMP_PACKET = b"""<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:CreatorTool="Retoucher 2"
 xmlns:i="http://iptc.org/std/Iptc4xmpExt/2008-02-29/"><i:DigitalSourceType>composite</i:DigitalSourceType>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    image = paste_clone(ORIGINAL, SOURCE, TARGET)
    scene = write_scene(directory / "scene.tif", image, tags={"TIFFTAG_SOFTWARE": MARKUP})
    reference = write_scene(directory / "original.tif", ORIGINAL)
    detector = BrightnessDetector()
    detector.card.scores = {"false_alarms": {"bright": {"share_of_images": {"value": 0.0125}}}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SOURCE_DATE_EPOCH", "86400")
        detect(scene, model=detector, reference=reference, scale=1e-4, report=directory / "report.html")
    return directory / "report.html"


@pytest.fixture(scope="module")
def browser():
    binary, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver_path):
        pytest.skip("`chromium` and `chromedriver` are not on PATH.")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox does not start as root.
    for argument in (*CHROMIUM_ARGUMENTS, *["--no-sandbox"] * is_root):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as driver:
        yield driver


@pytest.fixture
def find_element(browser, report_path):
    """Load the report, and check afterwards that it logged no script error or blocked request."""
    browser.get(report_path.as_uri())
    yield lambda selector: browser.find_element(By.CSS_SELECTOR, selector)
    assert browser.get_log("browser") == []


def read_view_box(find_element):
    return [*map(float, find_element(".viewer > svg").get_dom_attribute("viewBox").split())]


def capture_viewer(find_element):
    """Return the displayed scene at its own resolution."""
    screenshot = Image.open(io.BytesIO(find_element(".viewer > svg").screenshot_as_png)).convert("RGB")
    margin = (screenshot.width - screenshot.height * 160 / 128) / 2
    box = (margin, 0, screenshot.width - margin, screenshot.height)
    return np.asarray(screenshot.resize((160, 128), Image.NEAREST, box), int)


def test_report_identifies_inputs_options_and_findings(report_path):
    html = report_path.read_text()
    for name in ("scene.tif", "original.tif"):
        content = report_path.with_name(name).read_bytes()
        assert (
            f"{name}, {len(content):,} bytes<br>SHA-256 <code>{hashlib.sha256(content).hexdigest()}" in html
        )
    for text in (
        f"Created 1970-01-02 00:00:00 UTC by satzoo {version('satzoo')}",
        "160 x 128 px, uint16",
        "<td>10 m</td>",
        "46.953529° N, 15.000000° E",
        "detector,copy-move,reference",
        "--scale</code></th><td>0.0001",
        "<td>1.2%</td>",
        "shifted by 85 px",
        "it differs in 1 region",
    ):
        assert text in html
    assert report_path.parent.name not in html


def test_report_lists_metadata_that_changes_no_score(tmp_path):
    exif, picture = Image.Exif(), render_picture(ORIGINAL)
    exif[ExifTags.Base.Software] = "Painter 9"
    record = b"\x1c\x02\x6e\x00\x05Credo"
    resource = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + len(record).to_bytes(4) + record
    picture.save(tmp_path / "plain.jpg")
    text_chunks = PngImagePlugin.PngInfo()
    text_chunks.add_itxt("XML:com.adobe.xmp", "<unclosed>")
    picture.save(tmp_path / "malformed.png", pnginfo=text_chunks, exif=b"not EXIF data")
    segment = b"\xff\xed" + (len(resource) + 2).to_bytes(2) + resource
    picture.save(tmp_path / "tagged.jpg", exif=exif, xmp=XMP_PACKET, extra=segment)
    results = detect(tmp_path, checks="copy-move", report=tmp_path / "report.html")
    assert [result["forged"] for result in results] == [False] * 3
    assert results[1]["checks"] == results[2]["checks"]
    html = (tmp_path / "report.html").read_text()
    expected = {
        "EXIF Software": "Painter 9",
        "XMP CreatorTool": "Retoucher 2",
        "XMP DigitalSourceType": "composite",
        "IPTC Credit": "Credo",
    }
    for name, value in expected.items():
        assert f"<th>{name}</th><td>{value}</td>" in html
    assert html.count("No provenance metadata") == 2


def test_report_skips_xmp_that_is_not_utf_8(tmp_path):
    Image.new("RGB", (64, 64), "gray").save(tmp_path / "a.jpg", xmp=b'<?xpacket begin="\xff"?><x:xmpmeta><a')
    detect(tmp_path, checks="copy-move", report=tmp_path / "report.html")
    assert "No provenance metadata" in (tmp_path / "report.html").read_text()


def test_report_has_viewers_of_top_scenes_with_crops_of_large_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(detection_results, "MAX_PREVIEW_COUNT", 1)
    monkeypatch.setattr(preview, "MAX_OVERVIEW_SIZE", 64)
    monkeypatch.setattr(preview, "CROP_SIZE", 40)
    image = ORIGINAL.copy()
    image[32:64, 32:64] = 0.9
    scenes = [
        write_scene(tmp_path / f"{name}.tif", values)
        for name, values in zip("abc", [ORIGINAL, image, ORIGINAL], strict=True)
    ]
    detect(scenes, model=BrightnessDetector(), checks="detector", report=tmp_path / "report.html")
    _, first, *others = (tmp_path / "report.html").read_text().split('<section id="scene-')
    assert "<h2>b.tif" in first
    assert '<image x="28" y="28" width="40" height="40"' in first
    assert [("SHA-256" in section, "<image" in section) for section in others] == [(True, False)] * 2


def test_viewer_shows_metadata_as_text(browser, find_element):
    assert MARKUP in find_element(".metadata").text
    assert browser.title == "satzoo detect"


def test_viewer_zooms_pans_and_jumps_to_region(browser, find_element):
    find_element(".zoom-in").click()
    assert read_view_box(find_element) == [40, 32, 80, 64]
    svg = find_element(".viewer > svg")
    ActionChains(browser, duration=0).drag_and_drop_by_offset(svg, 0, -svg.size["height"] // 4).perform()
    assert read_view_box(find_element) == pytest.approx([40, 48, 80, 64], abs=0.5)
    find_element(".zoom-reset").click()
    assert read_view_box(find_element) == [0, 0, 160, 128]
    find_element(".regions button").click()
    left, top, width, height = read_view_box(find_element)
    assert left < TARGET[0] - 26 < TARGET[0] + 26 < left + width < left + 160
    assert top < TARGET[1] - 26 < TARGET[1] + 26 < top + height


def test_viewer_draws_arrow_and_map_and_swipes_to_reference(find_element):
    initial = capture_viewer(find_element)
    arrow = [float(find_element(".arrow").get_dom_attribute(name)) for name in ("x1", "y1", "x2", "y2")]
    assert arrow == pytest.approx([*SOURCE, *TARGET], abs=2)
    find_element(".show-marks").click()
    find_element(".opacity").send_keys(Keys.HOME)
    scene = capture_viewer(find_element)
    find_element(".swipe").send_keys(Keys.END)
    reference = capture_viewer(find_element)
    edited, unedited = np.s_[84:96, 108:128], np.s_[90:120, 10:70]
    assert (initial - scene)[edited].mean(axis=(0, 1)) @ (1, -1, 0) > 100  # The map is red.
    assert np.abs(initial - scene)[unedited].max() == 0
    assert np.abs(reference - scene)[edited].mean() > 5 * np.abs(reference - scene)[unedited].mean()
