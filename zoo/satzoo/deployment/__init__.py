"""SavedModel and TFLite export, quantization, parity checks, and TF Serving files."""
