"""The vector autoregression."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from seqppl.distributions.autoregressive import companion_problem, conditional_problem, default_start_sd
from seqppl.distributions.base import Parameters, TimeVarying, constant
from seqppl.distributions.gaussian_latent import GaussianLatent, Problem
from seqppl.distributions.linear_gaussian import diffuse_ratio
from seqppl.distributions.validation import is_concrete
from seqppl.distributions.visible_gaussian import VisibleGaussian
from seqppl.kernels import windows
from seqppl.kernels.autodiff import safe_log
from seqppl.kernels.matrices import covariance_root, diagonal, inverse_root, matvec


def _noise_sd(noise_cov: Any, times: float = 1.0) -> Any:
    if isinstance(noise_cov, TimeVarying):
        return TimeVarying(_noise_sd(noise_cov.value, times))
    cov: Any = np.asarray(noise_cov) if is_concrete(noise_cov) else jnp.asarray(noise_cov)
    variance = cov.diagonal(0, -2, -1) if cov.ndim > 1 else cov
    # Without noise the root would have no derivative.
    return times * (abs(variance) + (variance == 0)) ** 0.5


def opening_spreads(noise_cov: Any, start_sd: Any, late_sd: Any) -> tuple[Any, Any]:
    """Each as it is given, or else its default."""
    start_sd = default_start_sd(_noise_sd(noise_cov)) if start_sd is None else start_sd
    return start_sd, _noise_sd(noise_cov, diffuse_ratio(jnp.result_type(float))) if late_sd is None else late_sd


class VectorAutoregressive(VisibleGaussian):
    """y[t] = intercept + sum of coefficients[i] y[t-1-i] + N(0, noise_cov), for vectors y.

    The first rows are taken as given, until they hold p E observed values. Gaps are integrated out, entry by entry.

    Args:
        coefficients: (p, E, E), the most recent lag first; a row for each equation.
        intercept: (E,).
        noise_cov: (E, E).
        length: the number of time steps.
        offset: (E,); the equation holds for y - offset.
        start_sd: (E,); an entry that is missing in the first p rows is N(the first row's, start_sd). By default it is
            100 times the noise's standard deviation.
        late_sd: (E,); a column that the first row lacks begins at N(offset, late_sd), and takes steps of `start_sd`
            through the first p rows. By default it is diffuse.
        starts: see `SequenceDistribution`.

    Every parameter may be `TimeVarying`.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import VectorAutoregressive
        >>> law = VectorAutoregressive([np.eye(2) / 2], np.zeros(2), np.eye(2), length=2)
        >>> round(float(law.log_prob([[2.0, 4.0], [1.0, 2.0]])), 3)
        -1.838
    """

    arg_constraints: ClassVar = {
        "coefficients": constraints.real_matrix,
        "intercept": constraints.real_vector,
        "noise_cov": constraints.positive_semidefinite,
        "offset": constraints.real_vector,
        "start_sd": constraints.positive,
        "late_sd": constraints.positive,
    }
    axes: ClassVar = dict(zip(arg_constraints, ("pEE", "E", "EE", "E", "E", "E"), strict=True))
    coefficients: Array
    noise_cov: Array

    def __init__(
        self,
        coefficients: Any,
        intercept: Any,
        noise_cov: Any,
        *,
        length: int,
        offset: Any = None,
        start_sd: Any = None,
        late_sd: Any = None,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if offset is None:
            offset = np.zeros(np.shape(constant(intercept))[-1:], np.int8)
        start_sd, late_sd = opening_spreads(noise_cov, start_sd, late_sd)
        parameters = dict(zip(self.axes, (coefficients, intercept, noise_cov, offset, start_sd, late_sd), strict=True))
        super().__init__(parameters, length=length, starts=starts, validate_args=validate_args)

    @property
    def order(self) -> int:
        return self.coefficients.shape[-3]

    @property
    def conditioned_on(self) -> int:
        return self.order

    def value_shape(self) -> tuple[int, ...]:
        return self.coefficients.shape[-1:]

    def _weights(self, parameters: Parameters) -> Array:
        """The coefficients as one matrix, which multiplies the last p rows laid side by side."""
        coefficients = jnp.swapaxes(parameters["coefficients"], -3, -2)
        return coefficients.reshape(*coefficients.shape[:-2], -1)

    def _complete_log_prob(self, parameters: Parameters, y: Array) -> Array:
        """For rows that are whole, or else missing at the end of their sequence."""
        seen, y = ~jnp.isnan(y), jnp.where(jnp.isnan(y), 0, y - parameters["offset"])
        position = windows.positions(parameters["starts"], len(y))
        past = windows.lagged(y, self.order, position).reshape(len(y), -1)
        whitener = inverse_root(parameters["noise_cov"])
        errors = matvec(whitener, y - parameters["intercept"] - matvec(self._weights(parameters), past))
        terms = safe_log(diagonal(whitener)) - (errors**2 + math.log(2 * math.pi)) / 2
        return jnp.where(seen & (position[:, None] >= self.order), terms, 0).sum()

    def _problem(self, parameters: Parameters, y: Array, *, resumed: bool = False) -> Problem:
        offset = parameters["offset"]
        equation = y - offset, offset, self._weights(parameters), parameters["intercept"], parameters["noise_cov"]
        if resumed:
            return companion_problem(*equation)
        position = windows.positions(parameters["starts"], len(y))
        return conditional_problem(*equation, parameters["start_sd"], position, late_sd=parameters["late_sd"])

    def _shown(self, problem: Problem, y: Array, states: Array) -> Array:
        return states[:, : y.shape[1]] + problem.offset

    def log_prob(self, value: Any) -> Array:
        return self._unless_broken(
            value,
            lambda: self._map(self._complete_log_prob, (self._values(value), 2)),
            lambda: GaussianLatent.log_prob(self, value),
        )

    def autoregression(self) -> tuple[Array, Array]:
        return jnp.asarray(self.coefficients), covariance_root(jnp.asarray(self.noise_cov, float))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """The first p rows are the offset."""

        def opening(parameters: Parameters) -> Array:
            given = windows.positions(parameters["starts"], self.length) < self.order
            return jnp.where(given[:, None], parameters["offset"], jnp.nan)

        return self.impute(key, jnp.broadcast_to(self._map(opening), self.shape(sample_shape)))
