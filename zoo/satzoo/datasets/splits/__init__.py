"""The train, validation and test split algorithms.

They are deliberately separate, because published scores depend on the exact result of each:

- `spatial_hash`: by a seeded hash of the grid cell, for `data tile` and `data fetch`.
- `holdout`: by grid cell or by column range, for training on scenes.
- `stratified`: by grid cell, balanced by object class, for training an object detector.
- `grouped`: by location identifier, for training a forgery detector.
- `clusters`: by cluster of nearby scenes, for `forge`.
"""
