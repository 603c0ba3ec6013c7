"""Scenes in the layouts that providers deliver, and writers that store one scene in many formats.

@pytest.mark.parametrize("layout", SCENE_WRITERS)
def test_reader_any_layout_succeeds(layout, tmp_path):
    path, options = SCENE_WRITERS[layout](tmp_path, make_reflectance(48, 60))  # red, green, blue, nir
"""

import json
import shutil

import numpy as np

from imagery import RGBN, write_numbers, write_scene
from satzoo.rasters import SENTINEL2_BANDS, ReadOptions

ESA_SCENE_ID = "T33TWM_20230813T095559"
RGBN_BAND_CODES = ("B04", "B03", "B02", "B08")
RESOLUTION_BY_BAND_CODE = (
    dict.fromkeys(SENTINEL2_BANDS, 20)
    | dict.fromkeys(RGBN_BAND_CODES, 10)
    | {"B01": 60, "B09": 60, "B10": 60}
)
LANDSAT_RGBN_NUMBERS = {
    "LC08": (4, 3, 2, 5),
    "LC09": (4, 3, 2, 5),
    "LE07": (3, 2, 1, 4),
    "LT05": (3, 2, 1, 4),
}


def to_sentinel2_numbers(band, offset=0):
    """Convert reflectance [H, W] to digital numbers [1, H, W]: reflectance = (number + `offset`) / 10000."""
    return (np.rint(band[None] * 1e4) - offset).astype("uint16")


def make_sentinel2_bands(rgbn):
    """Return the reflectance [H, W] of all 13 band codes, with a plausible spectrum derived from `rgbn`."""
    red, green, blue, nir = np.moveaxis(rgbn, -1, 0)
    bands = (
        blue + 0.01, blue, green, red, red + 0.03, (red + 3 * nir) / 4, nir - 0.01, nir, nir + 0.01,
        nir / 3, blue / 20, 0.7 * nir, 0.4 * nir,
    )  # fmt: skip
    return {code: band.round(4) for code, band in zip(SENTINEL2_BANDS, bands, strict=True)}


def write_band_files(directory, rgbn, pattern="{code}.tif", offset=0):
    """Write one Sentinel-2 file for each band of `rgbn` and return `directory`."""
    for index, (code, name) in enumerate(zip(RGBN_BAND_CODES, RGBN, strict=True)):
        write_numbers(
            directory / pattern.format(code=code, name=name), to_sentinel2_numbers(rgbn[..., index], offset)
        )
    return directory


def write_product_xml(directory, images, level="L2A", baseline="05.09", offsets=None):
    """Write a product XML. `offsets` are indexed by band ID; the default is -1000 from baseline 04.00 on."""
    quantification_tag, offset_tag = {
        "L1C": ("QUANTIFICATION_VALUE", "RADIO_ADD_OFFSET"),
        "L2A": ("BOA_QUANTIFICATION_VALUE", "BOA_ADD_OFFSET"),
    }[level]
    offsets = offsets if offsets is not None else [-1000] * 13 if float(baseline) >= 4 else []
    image_elements = "".join(f"<IMAGE_FILE>{name}</IMAGE_FILE>" for name in images)
    offset_elements = "".join(
        f'<{offset_tag} band_id="{band_id}">{value}</{offset_tag}>' for band_id, value in enumerate(offsets)
    )
    directory.mkdir(parents=True, exist_ok=True)
    (directory / f"MTD_MSI{level}.xml").write_text(f"""<?xml version="1.0" encoding="UTF-8"?>
<n1:User_Product xmlns:n1="https://psd-14.sentinel2.eo.esa.int/PSD/User_Product.xsd">
  <n1:General_Info>
    <Product_Info>
      <PROCESSING_BASELINE>{baseline}</PROCESSING_BASELINE>
      <Granule_List><Granule>{image_elements}</Granule></Granule_List>
    </Product_Info>
    <Product_Image_Characteristics>
      <{quantification_tag} unit="none">10000</{quantification_tag}>
      {offset_elements}
    </Product_Image_Characteristics>
  </n1:General_Info>
  <n1:Quality_Indicators_Info>
    <Cloud_Coverage_Assessment>12.5</Cloud_Coverage_Assessment>
  </n1:Quality_Indicators_Info>
</n1:User_Product>""")


def write_safe(directory, rgbn, level="L2A", baseline="05.09", suffix=".jp2"):
    """Write a product with 10, 20 and 60 m bands. As in a real L2A product, red also exists at 20 m."""
    safe = directory / f"S2B_MSI{level}_20230813T095559_N{baseline.replace('.', '')}_R122_T33TWM.SAFE"
    files = [
        (code, meters) for code, meters in RESOLUTION_BY_BAND_CODE.items() if level == "L1C" or code != "B10"
    ]
    bands, images = make_sentinel2_bands(rgbn), []
    for code, meters in files + [("B04", 20)] * (level == "L2A"):
        name = f"{ESA_SCENE_ID}_{code}" if level == "L1C" else f"R{meters}m/{ESA_SCENE_ID}_{code}_{meters}m"
        images.append(f"GRANULE/{level}_T33TWM_A033616/IMG_DATA/{name}")
        numbers = to_sentinel2_numbers(
            bands[code][:: meters // 10, :: meters // 10], -1000 * (float(baseline) >= 4)
        )
        write_numbers(safe / (images[-1] + suffix), numbers, resolution=meters)
    write_product_xml(safe, images, level, baseline)
    return safe


def zip_product(safe):
    """Replace the directory `safe` with a zip archive and return its path."""
    archive = shutil.make_archive(safe.with_suffix(""), "zip", safe.parent, safe.name)
    shutil.rmtree(safe)
    return safe.parent / archive


def write_landsat_product(directory, rgbn, mission="LC08", level=2, mtl_format="txt", date="20200601"):
    """Write a Collection 2 product with ancillary files and a 30 degree sun elevation. Return its ID."""
    product_id = f"{mission}_{'L2SP' if level == 2 else 'L1TP'}_014034_{date}_20200824_02_T1"
    is_8_bit = level == 1 and mission in ("LE07", "LT05")
    level1_gains = (1.5e-3, -0.004) if is_8_bit else (2e-5, -0.1)
    scale, offset = (2.75e-5, -0.2) if level == 2 else np.divide(level1_gains, 0.5)
    numbers = np.rint((rgbn.transpose(2, 0, 1) - offset) / scale).astype("uint8" if is_8_bit else "uint16")
    for number, band in zip(LANDSAT_RGBN_NUMBERS[mission], numbers, strict=True):
        write_numbers(
            directory / f"{product_id}_{'SR_' * (level == 2)}B{number}.TIF", band[None], resolution=30
        )
    for layer in ("QA_PIXEL", "ST_B10", "ST_TRAD") if level == 2 else ("QA_PIXEL", "B8", "SAA", "B6_VCID_1"):
        write_numbers(directory / f"{product_id}_{layer}.TIF", np.ones((1, 2, 2), "int16"))

    def create_gain_fields(scale, offset):
        gains = {"MULT": scale, "ADD": offset}
        return {
            f"REFLECTANCE_{kind}_BAND_{number}": str(gains[kind]) for kind in gains for number in range(1, 6)
        }

    groups = {
        "PRODUCT_CONTENTS": {"LANDSAT_PRODUCT_ID": product_id},
        "IMAGE_ATTRIBUTES": {"CLOUD_COVER": "6.25", "SUN_ELEVATION": "30.0"},
        **(
            {"LEVEL2_SURFACE_REFLECTANCE_PARAMETERS": create_gain_fields(scale, offset)} if level == 2 else {}
        ),
        "LEVEL1_RADIOMETRIC_RESCALING": create_gain_fields(*level1_gains),
    }
    if mtl_format:
        (directory / f"{product_id}_MTL.{mtl_format}").write_text(_format_mtl(groups, mtl_format))
    return product_id


def _format_mtl(groups, mtl_format):
    if mtl_format == "json":
        return json.dumps({"LANDSAT_METADATA_FILE": groups})
    group_template, field_template = {
        "txt": ("GROUP = {0}\n{1}END_GROUP = {0}\n", '  {0} = "{1}"\n'),
        "xml": ("<{0}>{1}</{0}>", "<{0}>{1}</{0}>"),
    }[mtl_format]
    body = "".join(
        group_template.format(name, "".join(field_template.format(*field) for field in fields.items()))
        for name, fields in groups.items()
    )
    return group_template.format("LANDSAT_METADATA_FILE", body)


def write_stac_item(directory, href="./{code}.tif", properties=None, raster_band=None, name="item.json"):
    """Write an item in Earth Search's layout. `raster_band` is the `raster:bands` entry of every asset."""
    assets = {
        band: {"href": href.format(code=code), "eo:bands": [{"name": band, "common_name": band}]}
        | ({"raster:bands": [raster_band]} if raster_band else {})
        for code, band in zip(RGBN_BAND_CODES, RGBN, strict=True)
    }
    assets["thumbnail"] = {"href": "thumbnail.jpg", "roles": ["thumbnail"]}
    item = {"type": "Feature", "stac_version": "1.0.0", "properties": properties or {}, "assets": assets}
    (directory / name).write_text(json.dumps(item))
    return directory / name


def write_vrt(path, sources, height, width, names=RGBN):
    """Write a VRT that stacks the first band of each of `sources`, which are relative to `path`."""
    bands = "".join(
        f"""<VRTRasterBand dataType="UInt16" band="{index}"><Description>{name}</Description>
        <SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource>
        </VRTRasterBand>"""
        for index, (source, name) in enumerate(zip(sources, names, strict=False), 1)
    )
    path.write_text(f"""<VRTDataset rasterXSize="{width}" rasterYSize="{height}"><SRS>EPSG:32633</SRS>
        <GeoTransform>500000, 10, 0, 5200000, 0, -10</GeoTransform>{bands}</VRTDataset>""")
    return path


def _create_file_writer(name="scene.tif", order=(0, 1, 2, 3), options=None, **write_options):
    def write_file(directory, rgbn):
        return write_scene(directory / name, rgbn[..., order], **write_options), ReadOptions(**options or {})

    return write_file


def _add_default_options(write):
    return lambda directory, rgbn: (write(directory, rgbn), ReadOptions())


def _write_unnamed_l1c(directory, rgbn):
    return write_scene(
        directory / "sen12ms.tif", np.dstack([*make_sentinel2_bands(rgbn).values()]), bands=None
    )


def _write_float_numbers(directory, rgbn):
    return write_scene(directory / "scene.tif", np.rint(rgbn * 1e4), dtype="float32"), ReadOptions(scale=1e-4)


def _write_esa_band_files(directory, rgbn):
    pattern = ESA_SCENE_ID + "_{code}_10m.jp2"
    return write_band_files(directory / "bands", rgbn, pattern, offset=-1000), ReadOptions(offset=-0.1)


def _write_stac_scene(directory, rgbn):
    write_band_files(directory / "item", rgbn, offset=-1000)
    return write_stac_item(directory / "item", raster_band={"scale": 1e-4, "offset": -0.1, "nodata": 0})


def _write_vrt_scene(directory, rgbn):
    write_band_files(directory / "bands", rgbn)
    return write_vrt(
        directory / "scene.vrt", [f"bands/{code}.tif" for code in RGBN_BAND_CODES], *rgbn.shape[:2]
    )


# Each writer takes a directory and red, green, blue, nir reflectance, and returns a path and its ReadOptions.
SCENE_WRITERS = {
    "plain": _create_file_writer(),
    "BGRN as B2, B3, B4, B8": _create_file_writer(order=(2, 1, 0, 3), bands=("B2", "b03", "B4", "B08")),
    "unnamed, with --bands": _create_file_writer(
        order=(3, 2, 1, 0), bands=None, options={"bands": "nir,blue,green,red"}
    ),
    "color interpretation": _create_file_writer(
        bands=(None, None, None, "NIR"), color_interpretations=(*RGBN[:3], "undefined")
    ),
    "13 unnamed bands": _add_default_options(_write_unnamed_l1c),
    "scale and offset": _create_file_writer(scale=1e-4, offset=-0.1, nodata=0),
    "int16, big-endian, by band": _create_file_writer(
        dtype="int16", nodata=-9999, endianness="big", interleave="band"
    ),
    "int32, finer scale": _create_file_writer(dtype="int32", scale=1e-6),
    "float32, NaN nodata": _create_file_writer(dtype="float32", nodata=float("nan")),
    "float64": _create_file_writer(dtype="float64", tiled=True, blockxsize=16, blockysize=16, bigtiff="yes"),
    "float digital numbers, with --scale": _write_float_numbers,
    "special characters": _create_file_writer("été 2023 (copie) #1!.TIFF", compress="lzw"),
    "JP2": _create_file_writer("scene.jp2", bands=None, options={"bands": RGBN}),
    "VRT": _add_default_options(_write_vrt_scene),
    "band files": _add_default_options(
        lambda directory, rgbn: write_band_files(directory / "bands", rgbn, "a_{name}.tif")
    ),
    "ESA band files, with --offset": _write_esa_band_files,
    "STAC item": _add_default_options(_write_stac_scene),
    "L2A SAFE": _add_default_options(write_safe),
    "L1C SAFE before 04.00": _add_default_options(
        lambda directory, rgbn: write_safe(directory, rgbn, "L1C", "03.01", ".tif")
    ),
    "zipped SAFE": _add_default_options(lambda directory, rgbn: zip_product(write_safe(directory, rgbn))),
}
