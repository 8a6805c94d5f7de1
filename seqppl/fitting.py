"""`seqppl.fit`: the one entry to every method of inference."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import jax
import numpy as np

from seqppl.arguments import require_whole
from seqppl.data import Sequences
from seqppl.data.wide import columns_as_sequences
from seqppl.density.padding import MAX_PADDED, may_pad, padded
from seqppl.density.preparation import ModelInfo, build_target
from seqppl.density.program import Program
from seqppl.density.target import Target
from seqppl.infer import svi
from seqppl.infer.correction import corrected
from seqppl.infer.devices import across, pinned
from seqppl.infer.estimate import Estimate, Task
from seqppl.infer.mcmc import pmmh, sampling
from seqppl.infer.optimise import em, point
from seqppl.infer.optimise import maximum as optimise
from seqppl.infer.optimise.starts import given_values
from seqppl.infer.plan import Plan
from seqppl.infer.relabelling.first_state import with_free_start
from seqppl.infer.training import adam
from seqppl.results import Fit, FitWarning, diagnostics, survey
from seqppl.results.parameters import Naming, summarise
from seqppl.results.replay import Replay
from seqppl.runtime.fingerprint import is_library_code
from seqppl.runtime.placement import on_host
from seqppl.runtime.threads import cores
from seqppl.zoo import Model, NeuralSequence
from seqppl.zoo.custom import Custom
from seqppl.zoo.description import Description
from seqppl.zoo.estimation.latent_path import over_latent_path
from seqppl.zoo.tagger import Tagger
from seqppl.zoo.word_vectors import WordVectors


# `wraps` shows the sampler's options to `options_for`.
@wraps(sampling.sample)
def _nuts(task: Task, **options: Any) -> Estimate:
    naming = Naming.of(task.model, task.data, task.info)

    def unsettled(estimate: Estimate) -> bool:
        return diagnostics.more_care_would_help(summarise(naming, estimate), estimate)

    return sampling.sample(task, unsettled, **options)


METHODS: dict[str, Callable[..., Estimate]] = {
    "nuts": _nuts,
    "pmmh": pmmh.sample,
    "svi": svi.variational,
    "em": em.expectation_maximisation,
    **{name: partial(optimise.optimise, method=name) for name in ("map", "mle", "least_squares", "yule_walker")},
    "adam": adam.train,
    "prior": sampling.sample_prior,
}


# EM would take padding for missing data, and converge more slowly.
_PADDED = (None, "nuts", "svi", "map", "mle")
# The sampler and the density each take a core to compile. A query's program without one of its own would delay the fit.
_COMPILED_AT_ONCE = 2


def _with_gradients(model: Model, method: str) -> Model:
    over_path = over_latent_path(model)
    if over_path is None or method != "nuts":
        alternative = "" if over_path is None else ", or 'nuts', which samples the latent path as well"
        raise ValueError(
            f"{model} holds a StateSpace, whose likelihood is a noisy estimate without a usable gradient, so "
            f"method={method!r} would give a wrong answer. Use method='pmmh'{alternative}."
        )
    return over_path


def as_model(model: Any, covariates: Sequence[str] | str = ()) -> Model:
    if isinstance(model, type) and issubclass(model, Model | Tagger | WordVectors):
        raise TypeError(f"Pass a model, not its class: zoo.{model.__name__}(...).")
    if isinstance(model, Tagger | WordVectors):
        check = "accuracy or log_score" if isinstance(model, Tagger) else "auc"
        raise TypeError(f"{model} makes no forecasts. Fit it, and pass held-out sentences to the fit's {check}.")
    if isinstance(model, Model):
        if covariates:
            raise ValueError("covariates= is for a model of your own. A zoo model takes them in a formula.")
        return model
    if not callable(model):
        raise TypeError(
            f"The first argument is the model, a zoo model or a NumPyro function; got {type(model).__name__}."
        )
    return Custom(model, (covariates,) if isinstance(covariates, str) else tuple(covariates))


def read(model: Model, data: Any, column: Any, id: Hashable, time: Hashable, wide: bool) -> Sequences:
    sequences = model.read(data, column, id, time)
    return columns_as_sequences(sequences) if wide else sequences


def fit(
    model: Any,
    data: Any,
    *,
    method: str | None = None,
    seed: int = 0,
    chains: int = 4,
    warmup: int | None = None,
    draws: int = 1000,
    progress: bool = True,
    column: Any = None,
    id: Hashable = None,
    time: Hashable = None,
    wide: bool = False,
    covariates: Sequence[str] | str = (),
    init: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    starts: int | None = None,
    devices: Any = None,
    **options: Any,
) -> Fit:
    """Fit a model to data. A fit that should not be trusted gives one `FitWarning`.

    A tagger gives a `tagging.TaggerFit`, and `zoo.WordVectors` a `words.WordVectorFit`. Their data and options are in
    docs/tagging.md and docs/word-vectors.md.

    Args:
        model: a zoo model, or a NumPyro function of the observations.
        data: an array, a Series, a DataFrame, or a list of sequences. NaN is missing.
        method: "nuts" by default, or "pmmh" if the model holds a `StateSpace`; "svi", "map", "mle" or "em"; for
            `zoo.AR` also "least_squares" and "yule_walker". "prior" draws from the prior, for a predictive check.
            `zoo.NeuralSequence` is trained by "adam", whose options are in docs/neural.md.
        seed: the same seed gives the same result; on JAX 0.10, only with the same number of cores.
        chains, warmup, draws: the size of a NUTS run. By default its warm-up ends when it has converged, and that of
            PMMH takes 1,000 steps. `draws` also serves SVI and the prior.
        progress: whether to show progress bars on standard error.
        column, id, time: in a DataFrame, the values, the sequence of each row, and its time.
        wide: whether each column of the table is a sequence of its own.
        covariates: columns passed by name to a model of your own.
        init: starting values by parameter name. The search then has this one start, unless `starts` is given.
        fixed: parameters to hold at these values. NaN marks an entry to estimate.
        starts: how many starting points to search from.
        devices: "all", or a list of JAX devices, among which the sequences of a panel are shared out. One device
            takes the whole fit and its queries. By default that is the CPU, unless a GPU is known to be faster.
        options: `target_accept` and `checkpoint` for NUTS; `particles` and `thinning` for PMMH; `guide` and
            `batch_size` for SVI; `tolerance` for EM; `max_iterations` for SVI and the point estimates.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
        >>> fit.params["coefficients"].round(1).tolist()
        [0.3]
    """
    for_sequences = {"wide": wide or None, "fixed": fixed, "init": init, "starts": starts, "devices": devices}
    # The packages of taggers and word vectors are imported only when one is fitted.
    if isinstance(model, Tagger):
        from seqppl.tagging.fitting import plan_tagger

        plan = plan_tagger(model, data, method, progress, column, id, time, covariates)
        options |= _given(for_sequences)
    elif isinstance(model, WordVectors):
        from seqppl.words.fitting import plan_word_vectors

        plan = plan_word_vectors(model, data, method, progress, column, id, time)
        options |= _given(for_sequences | {"covariates": covariates or None})
    else:
        unprepared = as_model(model, covariates).holding(fixed)
        sequences = read(unprepared, data, column, id, time, wide)
        with on_host():
            prepared = unprepared.prepared(sequences, fixed)
        plan = _plan_sequences(prepared, sequences, method, progress, init, starts, devices, queried=True)
    result = plan.carry_out(seed, {"chains": chains, "warmup": warmup, "draws": draws}, options)
    if result.problems:
        warnings.warn(diagnostics.warning_text(result.problems), FitWarning, stacklevel=2)
    return result


def describe(
    model: Any,
    data: Any,
    *,
    column: Any = None,
    id: Hashable = None,
    time: Hashable = None,
    wide: bool = False,
    covariates: Sequence[str] | str = (),
    fixed: Mapping[str, Any] | None = None,
) -> Description:
    """The equations and priors of what `fit` would fit, given the same arguments. It takes a model of your own too.

    Example:
        >>> import numpyro
        >>> import numpyro.distributions as dist
        >>> import seqppl
        >>> def noise(y):
        ...     sd = numpyro.sample("sd", dist.HalfNormal(2.0))
        ...     numpyro.sample("y", dist.Normal(0, sd), obs=y)
        >>> "y[t] ~ Normal(0, sd)" in seqppl.describe(noise, [0.3, -1.2, 0.8])
        True
    """
    if isinstance(model, Tagger | WordVectors):
        return model.describe(data)
    unprepared = as_model(model, covariates).holding(fixed)
    return unprepared.describe(read(unprepared, data, column, id, time, wide), fixed=fixed)


def fit_prepared(
    model: Model,
    data: Sequences,
    *,
    method: str | None = None,
    seed: int = 0,
    chains: int = 4,
    warmup: int | None = None,
    draws: int = 1000,
    progress: bool = True,
    init: Mapping[str, Any] | None = None,
    starts: int | None = None,
    devices: Any = None,
    length: int | None = None,
    earlier: Fit | None = None,
    **options: Any,
) -> Fit:
    """`fit`, for a model whose priors are already frozen. It gives no warning.

    The data is padded to `length` rows. `earlier` is a fit to most of the data, and gives the search one start.
    """
    plan = _plan_sequences(model, data, method, progress, init, starts, devices, length, earlier)
    return plan.carry_out(seed, {"chains": chains, "warmup": warmup, "draws": draws}, options)


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _shared_target(model: Model, data: Sequences, length: int | None) -> tuple[Target, ModelInfo]:
    """The target, padded so that its programs serve nearby lengths too, if that leaves it the same."""
    if may_pad(model) and len(data.values) <= MAX_PADDED:
        target, info = build_target(model, padded(model, data, length))
        # A particle filter would spend its time and its random numbers on the padding.
        if info.exact:
            return replace(target, program=replace(target.program, complete=False)), info
    return build_target(model, data)


def _compile_queries(task: Task, program: Program, sizes: dict[str, Any]) -> None:
    """Shapes are known before the draws are. Whatever fails here fails again in the query, which reports it."""
    with suppress(Exception), np.errstate(all="ignore"):
        count, shapes = (sizes["chains"], sizes["draws"]), task.info.shapes
        zeros = {name: np.broadcast_to(np.zeros((), own.dtype), count + own.shape) for name, own in shapes.items()}
        survey.start_compiling(Replay(task.model, program, task.info, task.data, zeros))


def _plan_sequences(
    model: Model,
    data: Sequences,
    method: str | None,
    progress: bool,
    init: Mapping[str, Any] | None,
    starts: int | None,
    devices: Any,
    length: int | None = None,
    earlier: Fit | None = None,
    *,
    queried: bool = False,
) -> Plan:
    """If the fit is likely to be `queried`, its first queries compile beside the sampler."""
    method = model.method_for(method) if isinstance(model, NeuralSequence) else method
    if starts is not None:
        require_whole("starts", starts, minimum=1)
    with on_host():
        if isinstance(model, Custom):
            model, method = model.for_method(method)
            model = with_free_start(model, data) if method in (None, "nuts", "pmmh", "svi") else model
        target, info = _shared_target(model, data, length) if method in _PADDED else build_target(model, data)
        program = target.program.on(data) if may_pad(model) else target.program
    chosen = ("nuts" if info.exact else "pmmh") if method is None else method

    def run(rng: np.random.Generator, options: dict[str, Any]) -> Fit:
        worked, worked_target, worked_info = model, target, info
        if not info.exact and chosen not in ("pmmh", "prior"):
            worked = _with_gradients(model, chosen)
            worked_target, worked_info = build_target(worked, data)
        given = given_values(worked, data, worked_info, init or {})
        alike = earlier is not None and earlier.replay.info.latent_sites == worked_info.latent_sites
        warm = earlier.replay.site.point if earlier is not None and alike else None
        task = Task(worked, data, jax.device_put(worked_target), worked_info, rng, given, starts, progress, warm)
        # A user's code is left to the query, since it might warn.
        if queried and is_library_code(model) and info.exact and devices is None and cores() > _COMPILED_AT_ONCE:
            task = replace(task, meanwhile=partial(_compile_queries, task, program, options))
        estimate = across(devices, task, chosen, METHODS[chosen], options) if target.size else point.known(task)
        estimate.draws = {name: estimate.draws[name] for name in info.order}
        if info.exact and info.approximate and chosen != "prior":
            estimate = corrected(task, estimate)
        estimate.problems += model.problems(estimate.draws, data) if chosen != "prior" and target.size else []
        return Fit(model, data, chosen, estimate, pinned(program, devices), info)

    return Plan(chosen, METHODS, run)
