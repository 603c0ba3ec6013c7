"""Holds `recipes/`, `data/` and `exported/` in the wheel; `setup.cfg` maps them here."""
