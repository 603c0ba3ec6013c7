"""The byte-limited cache in which samplers keep decoded images."""

import threading
from collections.abc import Hashable
from typing import Any, ClassVar, Generic, TypeVar

V = TypeVar("V")


class ByteLimitedCache(Generic[V]):
    """A thread-safe cache that accepts entries until it is full.

    It evicts nothing: under uniform random access, eviction adds reads and no hits. It is pickled empty.
    """

    # A sampling worker sets this to its memory budget, which then replaces every `max_bytes`.
    process_max_bytes: ClassVar[int | None] = None

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes if self.process_max_bytes is None else self.process_max_bytes
        self.used_bytes = 0
        self._values: dict[Hashable, V] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> V | None:
        """Return the value of `key`, or None if it is not cached."""
        return self._values.get(key)

    def has_capacity(self, byte_count: int) -> bool:
        """Return whether an entry of `byte_count` bytes would be accepted."""
        return self.used_bytes + byte_count <= self.max_bytes

    def put(self, key: Hashable, value: V, byte_count: int) -> None:
        """Store `value`, which takes `byte_count` bytes, unless `key` is cached or the cache is full."""
        with self._lock:
            if key not in self._values and self.has_capacity(byte_count):
                self._values[key] = value
                self.used_bytes += byte_count

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.max_bytes,)
