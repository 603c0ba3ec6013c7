"""Building the samples of a dataset in threads or on a Dask cluster. The files are the same either way."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from satzoo.artifacts.fingerprint import compute_predictor_digest
from satzoo.datasets.forged_manifest import Sample
from satzoo.datasets.tiling.staging import Outcome, StagingArea
from satzoo.synthesis.builder import SampleBuilder
from satzoo.synthesis.methods import ForgeryMethod
from satzoo.synthesis.sources import SourceScene
from satzoo.synthesis.specs import SampleSpec, create_sample_specs
from satzoo.utils.cpu import count_usable_cores
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest
from satzoo.utils.progress import show_progress

MAX_DEFAULT_THREAD_COUNT = 8

# The key of each spec, with its sample or with None for a tile that has nodata.
BuiltSamples = Generator[tuple[str, Sample | None], None, None]
SampleMapper = Callable[[Sequence[SampleSpec]], BuiltSamples]


def build_missing_samples(
    specs: Sequence[SampleSpec], build_samples: SampleMapper, staging: StagingArea
) -> list[Sample]:
    """Build the samples that are missing from `staging`, and return all samples in the order of `specs`."""
    outcomes = {spec.key: outcome for spec in specs if (outcome := staging.get_outcome(spec.key))}
    # The order is pseudorandom, so that a file's modification time does not reveal its label.
    pending_specs = sorted(
        (spec for spec in specs if spec.key not in outcomes), key=lambda spec: compute_digest(spec.key)
    )
    with (
        show_progress("Forging", len(specs), len(outcomes)) as advance_progress,
        closing(build_samples(pending_specs)) as samples,
    ):
        for key, sample in samples:
            outcomes[key] = Outcome(key=key, sample=sample)
            staging.record_outcome(outcomes[key])
            advance_progress()
    return [sample for spec in specs if (sample := outcomes[spec.key].sample)]


def build_in_threads(
    builder: SampleBuilder, thread_count: int | None, specs: Sequence[SampleSpec]
) -> BuiltSamples:
    """Build `specs` in this process. By default, each core has a thread."""
    executor = ThreadPoolExecutor(thread_count or min(MAX_DEFAULT_THREAD_COUNT, count_usable_cores()))
    try:
        yield from zip((spec.key for spec in specs), executor.map(builder.build_sample, specs), strict=True)
    finally:
        executor.shutdown(cancel_futures=True)


def build_on_cluster(
    builder: SampleBuilder,
    scheduler: str,
    scenes: Sequence[SourceScene],
    methods: Sequence[ForgeryMethod],
    load_methods: Callable[[], list[ForgeryMethod]],
    specs: Sequence[SampleSpec],
) -> BuiltSamples:
    """Build `specs` on a cluster. Each worker calls `load_methods`, and derives the specs from `scenes`."""
    from satzoo.batch.cluster import map_on_cluster  # Dask is optional.

    create_processor = partial(_create_processor, builder, scenes, load_methods, _identify_models(methods))
    return map_on_cluster(
        scheduler, create_processor, [spec.key for spec in specs], [builder.output_directory]
    )


def _create_processor(
    builder: SampleBuilder,
    scenes: Sequence[SourceScene],
    load_methods: Callable[[], list[ForgeryMethod]],
    expected_models: list[str | None],
) -> Callable[[str], Sample | None]:
    methods = load_methods()
    if _identify_models(methods) != expected_models:
        raise InputError("its generators differ from the client's. Share the same files with every worker.")
    specs, _ = create_sample_specs(builder.settings, scenes, methods)
    spec_by_key = {spec.key: spec for spec in specs}
    return lambda key: builder.build_sample(spec_by_key[key])


def _identify_models(methods: Sequence[ForgeryMethod]) -> list[str | None]:
    return [compute_predictor_digest(method.predictor) for method in methods if method.predictor]
