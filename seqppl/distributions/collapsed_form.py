"""Queries about a linear-Gaussian system that has more outputs than states, each with noise of its own."""

import math
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.distributions.gaussian_forms import Form
from seqppl.kernels import gaussian
from seqppl.kernels.gaussian import collapse
from seqppl.kernels.gaussian.expectation import expected_log_prior
from seqppl.kernels.gaussian.posterior import Filtered
from seqppl.kernels.matrices import matmul, outer


@dataclass(frozen=True, kw_only=True)
class CollapsedForm(Form):
    """The system's `observation_cov` holds the variances, and its `observation` may be narrower than the state."""

    whole_rows: bool

    @property
    def variances(self) -> Array:
        return self.problem.system.observation_cov

    @cached_property
    def _in_units_of_noise(self) -> tuple[gaussian.System, Array]:
        system, y, sd = self.problem.system, self.problem.y, jnp.sqrt(self.variances)
        # NaN is put back afterwards, or it would reach the gradient in the variances.
        scaled = jnp.where(jnp.isnan(y), jnp.nan, jnp.where(jnp.isnan(y), 0, y) / sd)
        return system._replace(observation=system.observation / sd[:, None]), scaled

    @cached_property
    def _log_units(self) -> Array:
        return -jnp.where(jnp.isnan(self.problem.y), 0, jnp.log(self.variances)).sum(1) / 2

    @cached_property
    def _collapsed(self) -> collapse.Collapsed:
        return collapse.collapsed(*self._in_units_of_noise, whole_rows=self.whole_rows)

    @property
    def _log_remainder(self) -> Array:
        return self._collapsed.log_remainder + self._log_units

    @property
    def equivalent(self) -> tuple[gaussian.System, Array]:
        return self._collapsed.system, self._collapsed.y

    def log_likelihood(self) -> Array:
        return collapse.log_likelihood(*self._in_units_of_noise, whole_rows=self.whole_rows) + self._log_units.sum()

    def whole_filter(self) -> Filtered:
        filtered, (system, y) = super().whole_filter(), self._in_units_of_noise
        size = system.observation.shape[1]
        mean, cov = gaussian.predicted(system, filtered)
        errors = collapse.standardised_innovations(system.observation, y, mean[:, :size], cov[:, :size, :size])
        log_increments = filtered.log_increments + self._log_remainder
        return filtered._replace(standardised_innovations=errors, log_increments=log_increments)

    def whole_smoother(self) -> gaussian.Smoothed:
        smoothed = super().whole_smoother()
        return smoothed._replace(log_increments=smoothed.log_increments + self._log_remainder)

    def leave_one_out(self) -> Array:
        return super().leave_one_out() + self._log_remainder

    def left_out_shifts(self, key: Array) -> Array:
        (inside_key, outside_key), found = jax.random.split(key), self._collapsed
        outside = found.basis.split(jax.random.normal(outside_key, found.residual.shape, found.residual.dtype))[1]
        shifts = found.basis.times(super().left_out_shifts(inside_key)) + outside - found.residual
        return shifts * jnp.sqrt(self.variances)

    def _signal(self, states: Array) -> Array:
        loadings = self.problem.system.observation
        return matmul(states[:, : loadings.shape[1]], loadings.T)

    def _outputs(self, mean: Array, cov: Array) -> tuple[Array, Array]:
        loadings = self.problem.system.observation
        outputs, size = loadings.shape
        spread = matmul(cov[:, :size, :size].reshape(len(cov), -1), outer(loadings, loadings).reshape(outputs, -1).T)
        return self._signal(mean), spread + self.variances

    def impute(self, key: Array) -> Array:
        y, (path_key, noise_key) = self.problem.y, jax.random.split(key)
        signal = self._signal(gaussian.sample_path(path_key, *self.equivalent))
        noise = jnp.sqrt(self.variances) * jax.random.normal(noise_key, y.shape, y.dtype)
        return jnp.where(jnp.isnan(y), signal + noise, y)

    def expected_log_joint(self, states: gaussian.Smoothed) -> Array:
        y, (mean, variance) = self.problem.y, self._outputs(states.mean, states.cov)
        squares = ((jnp.where(jnp.isnan(y), 0, y) - mean) ** 2 + variance) / self.variances - 1
        outputs = self._log_units.sum() - jnp.where(jnp.isnan(y), 0, squares + math.log(2 * math.pi)).sum() / 2
        return expected_log_prior(self.problem.system, states) + outputs
