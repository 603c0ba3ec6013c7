"""Generator ids, which identify a forgery generator by its method and weights instead of its name.

An id is `METHOD` for a method without weights, `METHOD:DIGEST` for a learned one, `METHOD:unknown` if the
weights are not recorded, and `unknown` if the method is not recorded either.
"""

from collections.abc import Collection, Iterable

from satzoo.datasets.forged_manifest import ForgedManifest

UNKNOWN = "unknown"

# The generators bundled with satzoo 0.7, whose manifests name them without a digest.
BUNDLED_GENERATOR_IDS = {
    "summer_to_winter": "translate:178529182d562391",
    "winter_to_summer": "translate:33e22966e9fd8f89",
    "vegetation_to_barren": "translate:28cc0501942aa86c",
    "barren_to_vegetation": "translate:810ddc2e93a6f5c3",
    "igpt": "splice:eaa1954b1ff6fee6",
    "vit": "splice:ccabc4a82c88d2f5",
    "remover": "remove:6faa82b82e98730e",
}


def get_generator_ids(manifest: ForgedManifest | None, names: Iterable[str]) -> dict[str, str]:
    """Return the id of each generator in `names`. Without a manifest, all ids are `UNKNOWN`."""
    return {name: _get_generator_id(manifest, name) if manifest else UNKNOWN for name in names}


def is_generator_unseen(generator_id: str, training_ids: Collection[str]) -> bool | None:
    """Return whether `generator_id` differs from all `training_ids`, or None if that cannot be determined."""
    if generator_id in training_ids and not generator_id.endswith(UNKNOWN):
        return False
    return None if any(_may_be_equal(generator_id, training_id) for training_id in training_ids) else True


def _may_be_equal(first_id: str, second_id: str) -> bool:
    first_method, _, first_digest = first_id.partition(":")
    second_method, _, second_digest = second_id.partition(":")
    if UNKNOWN in (first_method, second_method):
        return True
    return first_method == second_method and UNKNOWN in (first_digest, second_digest)


def _get_generator_id(manifest: ForgedManifest, name: str) -> str:
    if (record := manifest.generators.get(name)) is None:
        return UNKNOWN
    if record.model is None:
        return record.method
    if record.weights_digest:
        return f"{record.method}:{record.weights_digest}"
    # The settings store the `model` argument of `forge`, in which a bare name always means a bundled model.
    model_argument = manifest.settings.get("generators", {}).get(name, {}).get("model")
    return BUNDLED_GENERATOR_IDS.get(model_argument, f"{record.method}:{UNKNOWN}")
