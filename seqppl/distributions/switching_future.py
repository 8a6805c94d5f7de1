"""What follows the data in a Markov-switching autoregression. Many paths come from one pass of its filter."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from seqppl.kernels.gaussian_sum import Mixture
from seqppl.kernels.matrices import covariance_root, matvec


def choose(probs: Array, uniform: Array) -> Array:
    """For each uniform number, an index into the last axis of `probs`."""
    below = probs.cumsum(-1)
    return (below[..., :-1] <= uniform[..., None] * below[..., -1:]).sum(-1)


class SwitchingFuture(NamedTuple):
    """Runs of steps that each follow all the data of their sequence. The arrays have a row for each step."""

    before: Mixture  # for each run, the last regimes and deviations; `cov` is None if those deviations are known
    run: Array
    transition: Array
    coefficients: Array
    intercept: Array
    noise_sd: Array
    level: Array  # the offset and each regime's mean
    recorded: Callable[[Array, Array], Array]  # a value as it is written down at this step

    def _start(self, run: Array, uniform: Array, noise: Array | None) -> tuple[Array, Array]:
        before = jax.tree.map(lambda part: part[run], self.before)
        below = jnp.exp(before.log_probs).cumsum()
        window = jnp.searchsorted(below[:-1], uniform * below[-1], "right", method="scan")
        past = before.mean[:, window]
        if noise is not None:
            past += matvec(covariance_root(jnp.moveaxis(before.cov, -1, 0))[window], noise).T
        return window % self.intercept.shape[1], past

    def sample(self, key: Array, sample_shape: tuple[int]) -> Array:
        """[path, step]."""
        (paths,), (steps, _, order), dtype = sample_shape, self.coefficients.shape, self.level.dtype
        sources = 3 if self.before.cov is None else 3 + order
        uniform = jax.random.uniform(key, (steps, sources, paths), dtype, jnp.finfo(dtype).eps)
        normal = ndtri(uniform[:, 2:])
        starts = jnp.diff(self.run, prepend=-1) != 0

        def step(carry: tuple[Array, Array], t: Array) -> tuple[tuple[Array, Array], Array]:
            noise = None if self.before.cov is None else normal[t, 1:].T
            regime, past = lax.cond(starts[t], lambda: self._start(self.run[t], uniform[t, 0], noise), lambda: carry)
            regime = choose(self.transition[t][regime], uniform[t, 1]).astype(regime.dtype)
            deviation = (self.coefficients[t][regime].T * past).sum(0) + self.intercept[t][regime]
            level = self.level[t][regime]
            value = self.recorded(level + deviation + self.noise_sd[t][regime] * normal[t, 0], t)
            return (regime, jnp.vstack([value - level, past])[:order]), value

        carry = jnp.zeros(paths, jnp.int32), jnp.zeros((order, paths), dtype)
        return lax.scan(step, carry, jnp.arange(steps))[1].T
