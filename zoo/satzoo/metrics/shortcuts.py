"""Shortcut features. They are unrelated to forgery, so a dataset leaks its labels if they predict them."""

import numpy as np

JPEG_BLOCK_SIZE = 8
PATCH_SIZE = 32


def compute_mean_color(pixels: np.ndarray) -> np.ndarray:
    """Return the mean of each band of `pixels` [N, C]."""
    return pixels.mean(axis=0)


def compute_distinct_value_features(pixels: np.ndarray) -> np.ndarray:
    """Return the log count of distinct values in each band of `pixels` [N, C], then of distinct colors."""
    color_hashes = pixels.astype(float) @ np.pi ** np.arange(pixels.shape[1])
    return np.log([len(np.unique(values)) for values in (*pixels.T, color_hashes)])


def compute_jpeg_grid_features(image: np.ndarray) -> np.ndarray:
    """Return six measures of JPEG blocking in `image` [H, W, C].

    For each axis they are the mean, minimum and standard deviation, over patches, of the relative gradient on
    the strongest phase of the 8 px grid.
    """
    gray, features = image.mean(axis=-1), []
    if min(gray.shape) <= PATCH_SIZE:
        return np.zeros(6)
    for plane in (gray, gray.T):
        gradients = np.abs(np.diff(plane, axis=1))
        gradients = np.minimum(gradients, 2 * np.median(gradients) + 1e-6)  # Unclipped edges would dominate.
        row_count, column_count = (size // PATCH_SIZE for size in gradients.shape)
        patches = gradients[: row_count * PATCH_SIZE, : column_count * PATCH_SIZE].reshape(
            row_count, PATCH_SIZE, column_count, PATCH_SIZE // JPEG_BLOCK_SIZE, JPEG_BLOCK_SIZE
        )
        phase_gradients = patches.mean(axis=(1, 3)).reshape(-1, JPEG_BLOCK_SIZE) + 1e-9
        phase_gradients /= phase_gradients.mean(axis=1, keepdims=True)
        grid_gradients = phase_gradients[:, phase_gradients.mean(axis=0).argmax()]
        features += [grid_gradients.mean(), grid_gradients.min(), grid_gradients.std()]
    return np.array(features)


def compute_shortcut_scores(
    train_features: np.ndarray, train_labels: np.ndarray, test_features: np.ndarray
) -> np.ndarray:
    """Fit a logistic regression on the features and their squares, and return its logits for the test set."""
    from sklearn.linear_model import LogisticRegression  # Slow to import.

    def expand_features(features: np.ndarray) -> np.ndarray:
        z_scores = (features - train_features.mean(axis=0)) / (train_features.std(axis=0) + 1e-9)
        z_scores = z_scores.clip(-5, 5)
        return np.hstack([z_scores, z_scores**2])

    classifier = LogisticRegression(class_weight="balanced", max_iter=1000)
    classifier.fit(expand_features(train_features), train_labels)
    return classifier.decision_function(expand_features(test_features))
