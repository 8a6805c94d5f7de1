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
    # Those of `Equation`, with the regimes on the last axis.
    level: Array
    weights: Array
    shift: Array
    root: Array
    recorded: Callable[[Array, Array], Array]  # a value as it is written down at this step
    value_shape: tuple[int, ...]

    def _start(self, run: Array, uniform: Array, noise: Array | None) -> tuple[Array, Array]:
        before = jax.tree.map(lambda part: part[run], self.before)
        below = jnp.exp(before.log_probs).cumsum()
        window = jnp.searchsorted(below[:-1], uniform * below[-1], "right", method="scan")
        past = before.mean[:, window]
        if noise is not None:
            past += matvec(covariance_root(jnp.moveaxis(before.cov, -1, 0))[window], noise).T
        return window % self.shift.shape[-1], past

    def sample(self, key: Array, sample_shape: tuple[int]) -> Array:
        """[path, step, ...]."""
        (paths,), (steps, entries, lags, _), dtype = sample_shape, self.weights.shape, self.level.dtype
        sources = 2 + entries + (0 if self.before.cov is None else lags)
        uniform = jax.random.uniform(key, (steps, sources, paths), dtype, jnp.finfo(dtype).eps)
        normal = ndtri(uniform[:, 2:])
        starts = jnp.diff(self.run, prepend=-1) != 0

        def step(carry: tuple[Array, Array], t: Array) -> tuple[tuple[Array, Array], Array]:
            noise = None if self.before.cov is None else normal[t, entries:].T
            regime, past = lax.cond(starts[t], lambda: self._start(self.run[t], uniform[t, 0], noise), lambda: carry)
            regime = choose(self.transition[t][regime], uniform[t, 1]).astype(regime.dtype)
            level, weights, shift, root = (
                part[t][..., regime] for part in (self.level, self.weights, self.shift, self.root)
            )
            value = self.recorded(level + (weights * past).sum(1) + shift + (root * normal[t, :entries]).sum(1), t)
            return (regime, jnp.vstack([value - level, past])[:lags]), value

        carry = jnp.zeros(paths, jnp.int32), jnp.zeros((lags, paths), dtype)
        values = lax.scan(step, carry, jnp.arange(steps))[1]
        return jnp.moveaxis(values, -1, 0).reshape(paths, steps, *self.value_shape)
