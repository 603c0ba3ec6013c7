"""Storage of finished searches, so that a resumed `fetch` does not repeat them."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from satzoo.utils.paths import write_text
from satzoo.utils.text import redact_url


def cache_search(items: Iterable[dict[str, Any]], path: Path) -> Iterator[dict[str, Any]]:
    """Yield the items that are stored at `path`, or else yield `items` and store them after the last one.

    A search that returns signed GeoTIFF URLs is not stored, because the signatures are secret and expire.
    """
    if path.exists():
        yield from json.loads(path.read_bytes())
        return
    serialized_items, has_signed_urls = [], False
    for item in items:
        yield item
        has_signed_urls = has_signed_urls or _has_signed_geotiff(item)
        # Pagination, preview and `self` links can repeat an API key.
        serialized_items.append(json.dumps(_redact_urls(item | {"links": []})))
    if not has_signed_urls:
        write_text(path, f"[{','.join(serialized_items)}]")


def _has_signed_geotiff(item: dict[str, Any]) -> bool:
    assets = item.get("assets")
    urls = [
        str(asset.get("href"))
        for asset in (assets.values() if isinstance(assets, dict) else ())
        if isinstance(asset, dict)
    ]
    return any(url != redact_url(url) and redact_url(url).lower().endswith((".tif", ".tiff")) for url in urls)


def _redact_urls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redact_urls(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_redact_urls, value))
    return (
        redact_url(value) if isinstance(value, str) and value.startswith(("http://", "https://")) else value
    )
