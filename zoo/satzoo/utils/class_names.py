"""Normalization of object class names."""

import re

_SYNONYMS = {"airplane": "plane", "soccer_ball_field": "soccer_field", "harbour": "harbor"}


def normalize_class_name(name: str) -> str:
    """Return `name` in lowercase snake case, with known synonyms mapped to one canonical name."""
    snake_case_name = re.sub(r"[\s_-]+", "_", name.strip().casefold())
    return _SYNONYMS.get(snake_case_name, snake_case_name)
