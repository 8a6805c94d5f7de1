"""From a model and data to a `Target`, refusing whatever is wrong before any sampling starts."""

import math
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import ExpandedDistribution, Independent, MaskedDistribution

from seqppl.arguments import require_known
from seqppl.data import Sequences, require_variation
from seqppl.data.labels import listing
from seqppl.density.program import (
    Program,
    Site,
    Trace,
    is_latent,
    is_observed,
    is_user_function,
    named_values,
    sequence_sites,
    value_at,
)
from seqppl.density.target import LatentSite, Target, latent_site_of
from seqppl.distributions import Columns, SequenceDistribution
from seqppl.distributions.validation import OrMissing
from seqppl.runtime.compiling import compiled
from seqppl.runtime.placement import on_host
from seqppl.zoo.base import Model
from seqppl.zoo.custom import is_story

_NEEDS_CONSTANT_DATA = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


def _anywhere(site: Site) -> Any:
    if site["fn"].support.is_discrete:
        raise ValueError(
            f"The site {site['name']!r} is discrete, and gradients cannot move it. Sum it out: a hidden chain "
            "by writing its step for NumPyro's scan, a single choice with a NumPyro mixture."
        )
    return value_at(site, jnp.zeros(()))


class ModelInfo(NamedTuple):
    """What tracing the model shows, with nothing compiled."""

    latent_sites: tuple[LatentSite, ...]
    shapes: dict[str, Any]  # of every parameter
    order: tuple[str, ...]  # in which the model names them
    plates: dict[str, dict[int, str]]  # the axes of each parameter that plates name
    observed: tuple[str, ...]  # the observed sites that hold a sequence distribution
    exact: bool  # whether the likelihood is computed, and not estimated by particles
    states: int | None  # how many hidden states there are, if they are discrete
    approximate: bool = False  # whether what is computed may be an approximation


def info_of(program: Program) -> ModelInfo:
    found: dict[str, Any] = {}

    def run(program: Program) -> dict[str, Any]:
        trace = program.trace(_anywhere)
        _require_fittable(trace)
        values, laws = named_values(trace), [site["fn"] for site in sequence_sites(trace)]
        hidden = {law.regimes for law in laws} - {None}
        found.update(
            latent_sites=tuple(latent_site_of(site) for site in trace.values() if is_latent(site)),
            order=tuple(values),
            plates={name: _plates(trace[name]) for name in values},
            observed=tuple(site["name"] for site in sequence_sites(trace)),
            exact=not any(law.stochastic for law in laws),
            approximate=any(law.likelihood == "approximate" for law in laws),
            states=hidden.pop() if len(hidden) == 1 else None,
        )
        return values

    shapes = jax.eval_shape(run, program)
    return ModelInfo(shapes=shapes, **found)


def _plates(site: Site) -> dict[int, str]:
    if site["type"] != "sample":
        return {}
    return {frame.dim - site["fn"].event_dim: frame.name for frame in site["cond_indep_stack"]}


def _require_counted_once(site: Site) -> None:
    """Broadcasting would score many copies of the data, and give a tight, wrong posterior."""
    law, shapes = site["fn"], {"scale": np.shape(site["scale"])}
    while isinstance(law, MaskedDistribution | Independent | ExpandedDistribution):
        shapes |= {"mask": np.shape(law._mask)} if isinstance(law, MaskedDistribution) else {}
        law = law.base_dist
    value, is_sequence = np.shape(site["value"]), isinstance(law, SequenceDistribution)
    own = value[: max(len(value) - law.event_dim, 0)]
    # One value under many laws is how a soft constraint is written.
    if not is_sequence and math.prod(own) <= 1:
        return

    def repeats(shape: tuple[int, ...]) -> bool:
        return any(size not in (1, kept) for size, kept in zip_longest(shape[::-1], own[::-1], fillvalue=1))

    if any(map(repeats, shapes.values())):
        cause = "its mask or scale has more entries than there are sequences"
        fix = "To leave steps out, set their values to NaN."
    elif plate := next((f for f in site["cond_indep_stack"] if repeats((f.size, *[1] * (-1 - f.dim)))), None):
        cause = f"it stands in the plate {plate.name!r}, of size {plate.size}"
        fix = "Take it out of that plate: a sequence distribution covers all the time steps itself."
    elif repeats(law.batch_shape):
        cause = f"its distribution has the batch shape {law.batch_shape}"
        fix = "Wrap each parameter that has an entry for each step, as a covariate gives it, in TimeVarying(...)."
    else:
        return
    raise ValueError(
        f"The site {site['name']!r} would score many copies of its data, of shape {value}, because {cause}. "
        + (fix if is_sequence else "Give its parameters and plates the data's shape.")
    )


def _require_fittable(trace: Trace) -> None:
    if not any(map(is_observed, trace.values())):
        raise ValueError("The model observes nothing. Pass the data to a site, as in numpyro.sample('y', ..., obs=y).")
    for name, site in trace.items():
        if is_observed(site):
            _require_counted_once(site)
        if site["type"] == "param":
            raise ValueError(
                f"{name!r} is a numpyro.param, which fit does not estimate. Use numpyro.sample with a prior."
            )


def identified(program: Program) -> tuple[Program, ModelInfo]:
    """The program, such that a compiled function is reused for it only if it computes the same."""
    try:
        info = info_of(program)
    except _NEEDS_CONSTANT_DATA:
        if not is_user_function(program.model):
            raise
        program = program.with_constant_data()
        info = info_of(program)
    return program.identified().placed(), info


@compiled
def _indices_inside(program: Program) -> Any:
    from jax.experimental import checkify  # Slow to import, and few fits need it.

    def run(program: Program) -> Any:
        return [site["fn"].arrays() for site in sequence_sites(program.trace(_anywhere))]

    return checkify.checkify(run, checkify.index_checks)(program)[0]


def require_indices_inside(program: Program) -> Program:
    """JAX clips an index that is out of range, so an unknown group would silently get the last one's effect."""
    columns = program.model.covariates if is_user_function(program.model) else ()
    codes = [name for name in columns if program.inputs[name].dtype.kind == "i"]
    with on_host():
        message = _indices_inside(program).get() if codes else None
    if message:
        raise ValueError(
            f"{program.model} indexes past the end of an array ({message.strip(' .')}). Check the covariates "
            f"{listing(codes)}: code groups from 0, and give the array an entry for each, new ones included."
        )
    return program


def build_target(model: Model, data: Sequences) -> tuple[Target, ModelInfo]:
    program, info = identified(Program.of(model, data))
    if model.priors or model.held:
        # Here the user's values are not traced, so the model can hold them to their supports.
        bare = replace(program, model=None)  # type: ignore[arg-type]
        jax.eval_shape(lambda bare: named_values(replace(bare, model=model).trace(_anywhere)), bare)
    require_known("fixed", model.held, info.order)
    require_known("priors", model.priors, [latent.name for latent in info.latent_sites] + list(model.fixed))
    require_indices_inside(program)
    if program.starts is not None and not info.observed and is_user_function(model) and not is_story(model):
        raise ValueError("The data is several sequences, but the model has no seqppl distribution to keep them apart.")
    return Target(program, info.latent_sites, info.exact), info


@compiled
def _observed(target: Target, z: Any) -> Any:
    def described(site: Site) -> Any:
        support = site["fn"].support
        if isinstance(support, OrMissing) and not support.base.event_dim:
            outside = ~(support.base(site["value"]) | jnp.isnan(site["value"]))
        else:
            outside = jnp.zeros(jnp.shape(site["value"]), bool)
        return site["fn"].outline(), site["value"], outside

    return [described(site) for site in sequence_sites(target.trace(z))]


def start_validating(target: Target) -> None:
    _observed.for_work(0).start(target, np.zeros(target.size))


def require_valid(target: Target, z: np.ndarray, data: Sequences) -> None:
    """Check the parameters of each sequence site at z, and that the data is in its support."""
    for law, value, outside in jax.device_get(_observed.for_work(0)(target, z)):
        law.validate_args()
        # Zoo models make this check themselves, and among mixed columns a constant one may be counts.
        counts = law.support.is_discrete or (law.provides("emission") and isinstance(law.emission, Columns))
        whole = len(value) > 1 and value.size == data.values.size
        if is_user_function(target.program.model) and target.size and whole and not counts:
            require_variation(data)
        if outside.any():
            where = np.unravel_index(outside.argmax(), outside.shape)
            place = data.label(where[0]) if len(value) == len(target.program.y) else f"position {where[0]}"
            raise ValueError(
                f"The value {value[where]} at {place} is outside the support of the model's distribution, "
                f"{law.support.base}. Correct it, set it to NaN, or choose another distribution."
            )


@compiled
def _one_step(target: Target, z: Any) -> Any:
    return [site["fn"].one_step(site["value"]) for site in sequence_sites(target.trace(z))]


def row_terms(target: Target, z: np.ndarray, data: Sequences) -> np.ndarray:
    """log p(y[t] | y[:t]) at z for each row of the data; NaN if no site scores the rows one by one."""
    tables = (terms for terms in jax.device_get(_one_step(target, z)) if terms.shape == (len(target.program.y),))
    return next(tables, np.full(len(data.values), np.nan))[: len(data.values)]


def explain_failure(target: Target, z: np.ndarray, data: Sequences) -> ValueError:
    """Why no starting point had a finite density."""
    if (impossible := np.isneginf(row_terms(target, z, data))).any():
        return ValueError(
            f"The observation at {data.label(impossible.argmax())} is impossible under the model, at every "
            "starting point tried. Check that value, and the model's forbidden moves, zeros and fixed values."
        )
    gaps = "" if data.complete else " The data has missing values: use nanmean and the like on it."
    return ValueError(
        "The model's density or its gradient was not finite at any starting point tried. Check that each prior "
        f"keeps its parameter in range, such as a standard deviation above 0, or pass init=.{gaps}"
    )
