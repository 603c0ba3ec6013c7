"""Processing many scenes: output paths, the journal of finished scenes, and Dask clusters."""
