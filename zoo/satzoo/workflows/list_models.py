"""`satzoo.list_models`, which reads model cards only."""

from pathlib import Path
from typing import Any

from satzoo.artifacts import registry
from satzoo.artifacts.card import read_card

LISTED_CARD_FIELDS = {"task", "method", "bands", "training_data", "terms", "research_only", "limits"}


def list_models(folder: str | Path | None = None) -> list[dict[str, Any]]:
    """List the latest version of each model.

    Args:
        folder: A directory of exports, or one model's directory. If None, the bundled models are listed.

    Returns:
        One dict per model with `name`, `path`, `bytes` (the total size of its files), and the card's `task`,
        `method`, `bands`, `training_data`, `terms`, `research_only` and `limits`.

    Example:
        >>> [model["name"] for model in satzoo.list_models() if model["task"] == "splice"]
        ['igpt', 'vit']
    """
    if folder is None:
        return [_describe_model(name, registry.find_model(name)) for name in registry.BUNDLED_MODELS]
    return [
        _describe_model(directory.absolute().name, registry.find_model(directory))
        for directory in registry.find_model_directories(Path(folder))
    ]


def _describe_model(name: str, version_directory: Path) -> dict[str, Any]:
    return {
        "name": name,
        **read_card(version_directory).model_dump(mode="json", include=LISTED_CARD_FIELDS),
        "bytes": sum(path.stat().st_size for path in version_directory.rglob("*") if path.is_file()),
        "path": str(version_directory),
    }
