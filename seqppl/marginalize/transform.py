"""`seqppl.marginalize`."""

from collections.abc import Callable, Collection
from functools import wraps
from typing import Any

from numpyro.primitives import apply_stack

from seqppl.marginalize.algorithms import Found, exact
from seqppl.marginalize.closing import closed
from seqppl.marginalize.handler import (
    Handed,
    Retelling,
    Told,
    deterministic,
    factor,
    masked_choices,
    observed,
    run_of,
    site_name,
    value_of,
)
from seqppl.marginalize.layout import Layout
from seqppl.marginalize.parts import extract
from seqppl.marginalize.reading import Reading
from seqppl.marginalize.recording import Recording, record
from seqppl.marginalize.source import NotExact


def _supplied() -> list[tuple[str, Any]]:
    """The values that the enclosing handlers hold by name, which they disclose to any control flow."""
    options: dict[str, Any] = {"rng_key": None, "substitute_stack": []}
    apply_stack({"type": "control_flow", "fn": None, "args": (), "kwargs": options, "value": ((), ()), "_probe": True})
    return [(kind, source) for kind, source in options["substitute_stack"] if not callable(source)]


def stories_in(recording: Recording) -> list[Reading]:
    """The scans that bear on something observed. Any other only computes, or simulates, and is left as it is."""
    readings = []
    for loop in recording.loops:
        later = [
            *recording.sites[loop.place :],
            *(s for other in recording.loops if other.number > loop.number for s in other.sites),
        ]
        latent = [site for site in loop.sites if not site.observed]
        if loop.partly_given and latent:
            raise NotExact(loop.line, "only the first steps of the scan are given values. Give NaN for the others")
        if loop.partly_given or not (len(latent) < len(loop.sites) or any(site.observed for site in later)):
            continue
        reading = Reading(*closed(recording, loop))
        if reading.loop.sites:
            readings.append(reading)
    return readings


def unsupplied(recording: Recording, supplied: Collection[str] = ()) -> set[str]:
    return {site.name for site in recording.sites if not site.observed and site.name not in supplied}


def _tell(found: Found, handed: Handed) -> Told:
    parts, values, derived, results = extract(found, run_of(found.reading.recording, handed))
    law = found.law(parts, Layout(len(values[0]), reverse=found.reading.loop.reverse))
    messages = [observed(site_name(found), law, value_of(law, values)), *deterministic(derived)]
    if (constant := masked_choices(found, parts.masks)) is not None:
        messages.append(factor(f"_{site_name(found)}_masked", constant))
    return Told(lambda: messages, results)


def marginalize(model: Callable[..., Any]) -> Callable[..., Any]:
    """The same NumPyro model, with the latent path of each `scan` summed or integrated out.

    The result takes the same arguments and has the same parameters, so it works under `MCMC`, `SVI`, `log_density` and
    `Predictive`. Discrete paths are summed by the forward algorithm, and linear-Gaussian ones integrated by the Kalman
    filter. A first state that is sampled before the loop is part of the path. NaN is a missing value. A scan that
    observes nothing, as when `y` is None, is simulated as it was written.

    When the result is run on any other story, it raises a `ValueError` that names the line at fault. `seqppl.fit` calls
    this by itself, and fits those stories too.

    Example:
        >>> import jax.numpy as jnp, numpyro, numpyro.distributions as dist
        >>> from numpyro.contrib.control_flow import scan
        >>> from numpyro.infer.util import log_density
        >>> import seqppl
        >>> def regimes(y):
        ...     mean = numpyro.sample("mean", dist.Normal(jnp.zeros(2), 1).to_event(1))
        ...
        ...     def step(state, value):
        ...         state = numpyro.sample("state", dist.Bernoulli(jnp.array([0.1, 0.8])[state]))
        ...         numpyro.sample("y", dist.Normal(mean[state], 0.7), obs=value)
        ...         return state, None
        ...
        ...     scan(step, 0, y)
        >>> y, mean = jnp.array([0.1, 1.2, jnp.nan, 0.9]), jnp.array([0.0, 1.0])
        >>> total, sites = log_density(seqppl.marginalize(regimes), (y,), {}, {"mean": mean})
        >>> list(sites), sites["y"]["fn"].viterbi(y).states.tolist()
        (['mean', 'y'], [0, 0, 0, 0])
    """
    if not callable(model):
        raise TypeError(f"marginalize takes a NumPyro model, which is a function; got {type(model).__name__}.")

    @wraps(model, updated=())
    def marginalized(*args: Any, **kwargs: Any) -> Any:
        supplied = _supplied()
        recording = record(model, args, kwargs, [entry for entry in supplied if entry[0] != "replay"])
        allowed = unsupplied(recording, {name for _, source in supplied for name in source})
        stories = [exact(reading, allowed) for reading in stories_in(recording)]
        return Retelling(stories, _tell).run(model, *args, **kwargs)

    return marginalized
