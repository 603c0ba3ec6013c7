"""Forgery checks that use no learned model: copy-move detection, and comparison with a reference image."""
