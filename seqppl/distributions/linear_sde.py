"""Linear stochastic differential equations, seen at irregular times."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.distributions import constraints

from seqppl.distributions import validation
from seqppl.distributions.base import Parameters, TimeVarying, constant
from seqppl.distributions.gaussian_latent import GaussianLatent, Problem
from seqppl.distributions.timed import Timed, gaps_between
from seqppl.kernels import gaussian, linear_sde, windows
from seqppl.kernels.matrices import matvec


def discretise(drift: Any, noise_cov: Any, times: Any, *, offset: Any = None) -> dict[str, TimeVarying]:
    """dx = (drift x + offset) dt + noise, exactly, as `LinearGaussian`'s transition and its offset and covariance.

    Args:
        drift: (D, D). It may be singular, unstable or without a basis of eigenvectors.
        noise_cov: (D, D), the covariance that the noise adds in a unit of time. It may be singular.
        times: (T,), those of the observations. They may decrease only where another sequence begins.
        offset: (D,); zero by default.

    Example:
        >>> from seqppl.distributions import LinearGaussian, discretise
        >>> steps = discretise([[0.0]], [[2.0]], times=[0.0, 0.5, 3.5])
        >>> [round(float(variance), 3) for variance in steps["transition_cov"].value.ravel()]
        [0.0, 1.0, 6.0]
        >>> law = LinearGaussian([0.0], [[1.0]], observation=[[1.0]], observation_cov=[[0.1]], length=3, **steps)
    """
    size = np.shape(drift)[-1:]
    offset = np.zeros(size, np.int8) if offset is None else offset
    shapes = [np.shape(array) for array in (drift, noise_cov, offset)]
    if not size or shapes != [size * 2, size * 2, size] or np.ndim(times) != 1:
        raise ValueError(
            "drift, noise_cov, offset and times must have the shapes (D, D), (D, D), (D,) and (T,); "
            f"got {', '.join(map(str, [*shapes, np.shape(times)]))}."
        )
    if validation.is_concrete(noise_cov):
        validation.require_covariance("noise_cov", np.asarray(noise_cov, float))
    arrays = [jnp.asarray(array) for array in (drift, offset, noise_cov, jnp.maximum(gaps_between(times), 0))]
    step = linear_sde.discretise(*(array.astype(jnp.result_type(float, *arrays)) for array in arrays))
    return dict(zip(("transition", "transition_offset", "transition_cov"), map(TimeVarying, step), strict=True))


class OrnsteinUhlenbeckProcess(Timed, GaussianLatent):
    """E independent Ornstein-Uhlenbeck processes that share their dynamics, or their integrals, seen through noise.

        x[t] ~ N(exp(-gap[t] / time_constant) x[t-1], sd sqrt(1 - exp(-2 gap[t] / time_constant)))
        y[t] ~ N(mean + x[t] + offset, observation_sd)

    If `integrated`, mean + x is a velocity, and y sees the position in its place. The first position has a flat prior,
    so each column's first value is taken as given, and before it the position is NaN.

    Args:
        mean: (E,).
        sd: the stationary standard deviation.
        time_constant: the time over which the autocorrelation falls by a factor of e.
        observation_sd: it may be 0.
        times: (T,), those of the observations. Values have shape (T, E).
        offset: (E,); zero by default.
        starts: see `SequenceDistribution`.

    Each parameter may be `TimeVarying`. Entry t of `sd`, `time_constant` and a mean velocity holds from time t until
    the next. The states are mean + x + offset for each column; or the positions plus the offset, and then the
    velocities.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import OrnsteinUhlenbeckProcess
        >>> law = OrnsteinUhlenbeckProcess([0.0], 1.0, 2.0, 0.0, times=[0.0, 2.0])
        >>> round(float(law.filter([[1.0], [np.nan]]).mean[1, 0]), 3)
        0.368
    """

    arg_constraints: ClassVar = {
        "mean": constraints.real_vector,
        "sd": constraints.nonnegative,
        "time_constant": constraints.positive,
        "observation_sd": constraints.nonnegative,
        "offset": constraints.real_vector,
    }
    axes: ClassVar = {"mean": "E", "offset": "E", "times": "", "gaps": ""}
    pytree_aux_fields = ("integrated",)
    hidden = True
    # A parameter of this name takes the place of NumPyro's property.
    mean: Any = None

    def __init__(
        self,
        mean: Any,
        sd: Any,
        time_constant: Any,
        observation_sd: Any,
        times: Any,
        *,
        integrated: bool = False,
        offset: Any = None,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.integrated = integrated
        offset = np.zeros(np.shape(constant(mean))[-1:], np.int8) if offset is None else offset
        parameters = dict(zip(self.arg_constraints, (mean, sd, time_constant, observation_sd, offset), strict=True))
        self._lay_out(parameters, times, starts=starts, validate_args=validate_args)

    @property
    def held(self) -> tuple[str, ...]:
        return ("sd", "time_constant", *["mean"] * self.integrated)

    def value_shape(self) -> tuple[int, ...]:
        return self.mean.shape[-1:]

    def tracked_column(self, entry: int) -> int | None:
        return entry if entry < self.event_shape[1] else None

    def _begun(self, starts: Array | None, y: Array) -> tuple[Array, Array]:
        """[t, column]: whether it is the first value of its sequence, and whether it comes before such a one."""
        position, seen = windows.positions(starts, len(y)), ~jnp.isnan(y)
        counts = windows.count_before, windows.count_after
        before, after = (jax.vmap(count, (1, None), 1)(seen, position) for count in counts)
        return seen & (before == 0), ~seen & (before == 0) & (after > 0)

    def _problem(self, parameters: Parameters, y: Array, *, resumed: bool = False) -> Problem:
        during, starts, columns = self._between(parameters), parameters["starts"], y.shape[1]
        identity, noise = np.eye(columns, dtype=y.dtype), parameters["observation_sd"][..., None] ** 2
        step = linear_sde.integrated_ornstein_uhlenbeck if self.integrated else linear_sde.ornstein_uhlenbeck
        gaps = jnp.where(during["gaps"] < 0, jnp.nan, during["gaps"])
        transition, cov = (jnp.kron(part, identity) for part in step(during["sd"], during["time_constant"], gaps))
        # The entries of the state that are stationary: all, or the velocities.
        moving = np.arange(transition.shape[-1]) >= columns * self.integrated
        mean = jnp.broadcast_to(parameters["mean"], y.shape)
        system = gaussian.System(
            initial_mean=jnp.hstack([0 * mean, mean]) if self.integrated else jnp.zeros(columns, y.dtype),
            initial_cov=parameters["sd"][..., None, None] ** 2 * np.diag(moving),
            transition=transition,
            transition_offset=jnp.zeros(len(moving), y.dtype),
            transition_cov=cov,
            observation=jnp.eye(columns, len(moving), dtype=y.dtype),
            observation_cov=noise[..., None] * identity,
        )
        offset = jnp.broadcast_to(parameters["offset"], y.shape)
        if not self.integrated:
            return Problem(system.restarting(starts), y - offset - mean, offset + mean)
        drift = jnp.broadcast_to(during["mean"], y.shape)
        pushed = jnp.hstack([drift * gaps[:, None], drift]) - matvec(transition, jnp.hstack([0 * drift, drift]))
        system = system._replace(transition_offset=pushed).restarting(starts)
        if resumed:
            return Problem(system, y - offset, offset)
        given, before = self._begun(starts, y)
        system = _pinned(system, given, jnp.where(given, y, 0) - offset, noise)
        return Problem(system, jnp.where(given, jnp.nan, y - offset), jnp.where(before, jnp.nan, offset))

    def _shown(self, problem: Problem, y: Array, states: Array) -> Array:
        # The offset is NaN before a position's first value.
        return states + jnp.pad(problem.offset, ((0, 0), (0, y.shape[1] * self.integrated)))

    def log_prob(self, value: Any) -> Array:
        def single(parameters: Parameters, y: Array) -> Array:
            def column(own: tuple[Array, Array, Array]) -> Array:
                y, mean, offset = (part[..., None] for part in own)
                return self._problem(parameters | {"mean": mean, "offset": offset}, y).log_likelihood()

            # The columns are independent, and a filter for each is far smaller than one for all.
            return lax.map(column, (y.T, parameters["mean"].T, parameters["offset"].T)).sum()

        return self._map(single, (self._values(value), 2))

    def replicate(self, key: Array, y: Any) -> Array:
        def kept(y: Array, starts: Array, **_: Array) -> Array:
            return jnp.where(self._begun(starts, y)[0] & self.integrated, y, jnp.nan)

        return self.impute(key, self.for_each_sequence(kept, y))


def _pinned(system: gaussian.System, given: Array, values: Array, noise: Array) -> gaussian.System:
    """Under a flat prior, a position at its first value is that value plus the noise, whatever came before."""
    reset = jnp.pad(given, ((0, 0), (0, given.shape[1])))
    centre = jnp.tile(values, 2)
    spread = jnp.where(reset, noise, 0)[..., None] * np.eye(reset.shape[1], dtype=noise.dtype)
    touched = reset[..., None] | reset[:, None]
    return system._replace(
        initial_mean=jnp.where(reset[0], centre[0], system.initial_mean),
        initial_cov=jnp.where(touched[0], spread[0], system.initial_cov),
        transition=jnp.where(reset[..., None], 0, system.transition),
        transition_offset=jnp.where(reset, centre, system.transition_offset),
        transition_cov=jnp.where(touched, spread, system.transition_cov),
    )
