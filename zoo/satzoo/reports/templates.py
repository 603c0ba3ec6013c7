"""Rendering of the HTML templates in this package."""

from collections.abc import Callable, Mapping
from typing import Any

import jinja2


def render_template(name: str, filters: Mapping[str, Callable[..., Any]], /, **values: Any) -> str:
    """Return the template `name` filled with `values`. All text is HTML-escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= filters
    # A file name that is not valid UTF-8 contains surrogates, which cannot be encoded.
    return environment.get_template(name).render(values).encode(errors="backslashreplace").decode()
