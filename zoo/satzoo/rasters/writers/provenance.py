"""The metadata that identifies a raster as synthetic."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape

IPTC_SOURCE_TYPES = "http://cv.iptc.org/newscodes/digitalsourcetype/"
PROVENANCE_TAGS = ("SATZOO_TOOL", "SATZOO_MODEL", "SATZOO_SEED", "DIGITAL_SOURCE_TYPE")

_XMP_PACKET = """\
<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about=""
    xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/"
    xmlns:xmp="http://ns.adobe.com/xap/1.0/">
   <Iptc4xmpExt:DigitalSourceType>{source_type}</Iptc4xmpExt:DigitalSourceType>
   <xmp:CreatorTool>{tool}</xmp:CreatorTool>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>"""


@dataclass(frozen=True)
class Provenance:
    """How a raster was generated. Writers store it as GDAL tags and as an XMP packet.

    Args:
        model: The name of the model or method.
        seed: The random seed, if the method uses one.
        partial: Whether only a region was generated, and the other pixels are original.
        learned: Whether a trained model made the edit.

    Example:
        >>> Provenance("vit", seed=3, partial=True).to_tags()["SATZOO_SEED"]
        '3'
    """

    model: str
    seed: int | None = None
    partial: bool = False
    learned: bool = True

    def merge_with_tags(self, source_tags: Mapping[str, str]) -> "Provenance":
        """Return the provenance of this edit of a raster with `source_tags`.

        Model names accumulate, and a fully generated raster remains fully generated.
        """
        if "SATZOO_MODEL" not in source_tags:
            return self
        is_fully_generated = source_tags.get("DIGITAL_SOURCE_TYPE", "").endswith("/trainedAlgorithmicMedia")
        model_names = f"{source_tags['SATZOO_MODEL']}, {self.model}"
        is_learned = self.learned or not source_tags.get("DIGITAL_SOURCE_TYPE", "").endswith("/composite")
        return Provenance(model_names, self.seed, self.partial and not is_fully_generated, is_learned)

    def to_tags(self) -> dict[str, str]:
        """Return the value of each of PROVENANCE_TAGS."""
        from importlib.metadata import version  # Slow to import, and only writers need it.

        source_type = "compositeWithTrainedAlgorithmicMedia" if self.partial else "trainedAlgorithmicMedia"
        source_type = source_type if self.learned else "composite"
        seed = "none" if self.seed is None else str(self.seed)
        values = (f"satzoo {version('satzoo')}", self.model, seed, IPTC_SOURCE_TYPES + source_type)
        return dict(zip(PROVENANCE_TAGS, values, strict=True))


def format_xmp_packet(tags: Mapping[str, str]) -> str | None:
    """Return the XMP packet in which IPTC readers find the digital source type, if `tags` have one."""
    if not (source_type := tags.get("DIGITAL_SOURCE_TYPE")):
        return None
    return _XMP_PACKET.format(source_type=escape(source_type), tool=escape(tags.get("SATZOO_TOOL", "satzoo")))
