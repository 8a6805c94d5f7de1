"""The bootstrap particle filter, for any model whose states can be simulated and observations scored."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from . import _checks


class ParticleCollapseWarning(UserWarning):
    """Nearly all the weight fell on a few particles, so the estimates from there on are unreliable.

    Example:
        >>> import warnings
        >>> import numpy as np
        >>> from seqppl.reference import ParticleCollapseWarning, bootstrap_filter
        >>> initial = lambda rng, count: rng.normal(size=count)
        >>> transition = lambda rng, x: rng.normal(x)
        >>> log_emission = lambda x, y: -((y - x) ** 2 + np.log(2 * np.pi)) / 2
        >>> with warnings.catch_warnings(action="error", category=ParticleCollapseWarning):
        ...     bootstrap_filter(np.random.default_rng(0), initial, transition, log_emission, [0, 50])
        Traceback (most recent call last):
        seqppl.reference.particle.ParticleCollapseWarning: the particle filter collapsed at time step 1, ...
    """


class ParticleEstimate(NamedTuple):
    """What `bootstrap_filter` returns.

    Example:
        >>> import numpy as np
        >>> from seqppl.reference import bootstrap_filter
        >>> initial = lambda rng, count: rng.normal(size=count)
        >>> transition = lambda rng, x: rng.normal(x)
        >>> log_emission = lambda x, y: -((y - x) ** 2 + np.log(2 * np.pi)) / 2
        >>> found = bootstrap_filter(np.random.default_rng(0), initial, transition, log_emission, [0, 1])
        >>> found.particles.shape, found.collapsed.tolist()
        ((2, 1000), [])
    """

    log_likelihood: float  # the log of an unbiased estimate of p(y)
    mean: np.ndarray  # (T, ...): E[x[t] | y[0..t]]
    particles: np.ndarray  # (T, N, ...), before resampling
    log_weights: np.ndarray  # (T, N), normalised
    ess: np.ndarray  # (T,): the effective sample size, from 1 to N
    collapsed: np.ndarray  # the time steps at which it fell too low


def bootstrap_filter(
    rng: np.random.Generator,
    sample_initial: Callable[[np.random.Generator, int], np.ndarray],
    sample_transition: Callable[[np.random.Generator, np.ndarray], np.ndarray],
    log_emission: Callable[[np.ndarray, np.ndarray], np.ndarray],
    y: ArrayLike,
    *,
    particles: int = 1000,
) -> ParticleEstimate:
    """Propose from the dynamics, weight by the observation, resample; for particles n = 1..N,

        x[t, n] ~ p(x[t] | x[t-1] = a resampled particle)        w[t, n] = p(y[t] | x[t, n])

        p(y[t] | y[0..t-1]) is about mean_n w[t, n]              ESS[t] = (sum_n w)^2 / sum_n w^2

    `sample_initial(rng, N)` and `sample_transition(rng, x)` return states with the particles on the first
    axis, and `log_emission(x, y[t])` returns N log-densities. A step that is all NaN is not weighted; one
    that is partly NaN goes to `log_emission`, which must leave those entries out.

    Warns with ParticleCollapseWarning, naming the time step, if the ESS falls below 1% of N or below 2.

    Example:
        >>> import numpy as np
        >>> from seqppl.reference import bootstrap_filter
        >>> initial = lambda rng, count: rng.normal(size=count)
        >>> transition = lambda rng, x: rng.normal(x)
        >>> log_emission = lambda x, y: -((y - x) ** 2 + np.log(2 * np.pi)) / 2
        >>> found = bootstrap_filter(np.random.default_rng(0), initial, transition, log_emission, [2, 1])
        >>> found.mean.round().tolist()  # the Kalman filter gives 1 and 1
        [1.0, 1.0]
    """
    y = _checks.observations(y)
    _checks.require_at_least("particles", particles, 2)

    history, means = [], []
    log_weights = np.empty((len(y), particles))
    log_likelihood = 0.0
    states = sample_initial(rng, particles)
    for t in range(len(y)):
        if t > 0:
            ancestors = _systematic_resample(rng, np.exp(log_weights[t - 1]))
            states = sample_transition(rng, states[ancestors])
        scores = np.zeros(particles) if np.isnan(y[t]).all() else log_emission(states, y[t])
        _require_usable(scores, particles, t)

        log_total = logsumexp(scores)
        log_likelihood += log_total - np.log(particles)
        log_weights[t] = scores - log_total
        history.append(states)
        means.append(np.average(states, axis=0, weights=np.exp(log_weights[t])))

    ess = 1 / np.exp(2 * log_weights).sum(axis=1)
    collapsed = np.flatnonzero(ess < max(2, 0.01 * particles))
    if collapsed.size:
        warnings.warn(
            f"the particle filter collapsed at time step {collapsed[0]}, to {ess[collapsed[0]]:.1f} "
            f"effective particles of {particles} ({collapsed.size} of {len(y)} steps collapsed). "
            "Its estimates are unreliable: use more particles, or check that the model allows such data.",
            ParticleCollapseWarning,
            stacklevel=2,
        )
    return ParticleEstimate(float(log_likelihood), np.array(means), np.array(history), log_weights, ess, collapsed)


def _systematic_resample(rng: np.random.Generator, weights: np.ndarray) -> np.ndarray:
    """Lay N evenly spaced points, with one random shift, over the cumulative weights."""
    points = (rng.random() + np.arange(len(weights))) / len(weights)
    return np.searchsorted(np.cumsum(weights)[:-1], points, side="right")


def _require_usable(scores: np.ndarray, particles: int, t: int) -> None:
    if np.shape(scores) != (particles,):
        raise ValueError(f"log_emission must return shape {(particles,)}, not {np.shape(scores)}")
    if np.isnan(scores).any() or np.isposinf(scores).any():
        raise ValueError(f"log_emission returned NaN or +inf at time step {t}")
    if np.isneginf(scores).all():
        raise ValueError(f"the observation at time step {t} is impossible under every particle")
