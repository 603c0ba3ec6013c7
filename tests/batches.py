"""Small directories of scenes, and the comparison of output directories."""

import json
from pathlib import Path

from imagery import make_reflectance, write_scene

TRANSLATOR = "summer_to_winter"


def write_scenes(directory, names="abc", size=48, **options):
    """Write a different scene for each of `names`, and return the paths."""
    return [
        write_scene(Path(directory, f"{name}.tif"), make_reflectance(size, size, seed=index), **options)
        for index, name in enumerate(names)
    ]


def read_outputs(directory):
    """Return the content of every file outside the journal. A leftover temporary directory is None."""
    paths = (path for path in Path(directory).rglob("*") if ".satzoo" not in path.parts)
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() if path.is_file() else None
        for path in paths
        if path.is_file() or path.name.startswith(".")
    }


def parse_jsonl(text):
    return [json.loads(line) for line in text.splitlines()]
