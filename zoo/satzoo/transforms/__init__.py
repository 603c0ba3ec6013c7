"""NumPy augmentation, degradation and blending. Images are float32 reflectance of shape [H, W, C]."""
