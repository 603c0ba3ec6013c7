"""One evaluator per task, with adapters for third-party detectors, shortcut controls and calibration."""
