"""Helpers for sequences."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def select_evenly(items: Sequence[T], limit: int | None) -> list[T]:
    """Return at most `limit` of `items`, at evenly spaced indexes. If `limit` is None, return all."""
    count = len(items) if limit is None else min(limit, len(items))
    return [items[index * len(items) // count] for index in range(count)]
