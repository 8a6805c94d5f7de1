"""The prior of a factor model's loadings, in the one rotation that the model reports.

Rows are in units of their column's noise, and the first are those of the anchor columns. Their block is lower
triangular with a positive diagonal, which leaves no rotation or change of sign free.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints
from scipy.special import multigammaln

# Each loading is, by itself, a t with so many degrees of freedom and this scale.
_DF, _SCALE = 3, 0.5


def turn(loadings: Any, triangular: bool = True, xp: Any = np) -> Any:
    """The orthogonal matrix that brings these loadings to that form; only a change of signs, unless `triangular`."""
    block = loadings[: loadings.shape[1]]
    rotation = xp.linalg.qr(block.T)[0] if triangular else xp.eye(len(block))
    return rotation * xp.where(xp.diag(block @ rotation) < 0, -1, 1)


class AnchoredLoadings(Distribution):
    """The free entries of the loadings, row by row, with logarithms on the diagonal.

    Before they are turned, the rows are normal with one unknown covariance, which is integrated out under an inverse
    Wishart prior. So the columns teach one another how large each factor's loadings are. Under independent priors,
    hundreds of them would together outweigh what the data says of a factor's scale. No rotation is favoured, and the
    Jacobian of turning them is included (Leung and Drton, 2016), so this prior is the same whichever the anchors are.

    A single factor's entries are the loadings with either sign, which `matrix` then turns. A logarithm would put a
    barrier where a weak anchor's loading crosses zero.
    """

    support = constraints.real_vector
    pytree_aux_fields = ("columns", "factors", "triangular")

    def __init__(self, columns: int, factors: int, triangular: bool = True) -> None:
        self.columns, self.factors, self.triangular = columns, factors, triangular
        super().__init__((), (int(self._free.sum()),))

    @property
    def _logged(self) -> np.ndarray:
        return np.eye(self.columns, self.factors, dtype=bool) & (self.factors > 1)

    @property
    def _free(self) -> np.ndarray:
        return np.tri(self.columns, self.factors, dtype=bool) | (not self.triangular)

    def matrix(self, entries: Array) -> Array:
        """The loadings, (columns, factors)."""
        places = (self._free.cumsum() - 1).reshape(self._free.shape)
        table = jnp.where(self._free, entries[..., places], 0)
        if self.factors == 1:
            return jnp.where(table[..., :1, :] < 0, -table, table)
        return jnp.where(self._logged, jnp.exp(jnp.where(self._logged, table, 0)), table)

    def entries(self, loadings: Any, xp: Any = np) -> Any:
        """The inverse of `matrix`."""
        return xp.where(self._logged, xp.log(xp.where(self._logged, loadings, 1)), loadings)[self._free]

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        def single(key: Array) -> Array:
            noise = jax.random.normal(key, (self.columns + _DF + self.factors - 1, self.factors))
            rows, wishart = noise[: self.columns], noise[self.columns :]
            loadings = math.sqrt(_DF) * _SCALE * rows @ jnp.linalg.inv(jnp.linalg.cholesky(wishart.T @ wishart))
            return self.entries(loadings @ turn(loadings, self.triangular, jnp) if self.factors > 1 else loadings, jnp)

        keys = jax.random.split(key, math.prod(sample_shape))
        return jax.vmap(single)(keys).reshape(self.shape(sample_shape))

    def log_prob(self, value: Array) -> Array:
        rows, size, df, spread = self.columns, self.factors, _DF + self.factors - 1, _DF * _SCALE**2
        loadings = self.matrix(value)
        root = jnp.linalg.cholesky(jnp.eye(size) + loadings.mT @ loadings / spread)
        constant = multigammaln((df + rows) / 2, size) - multigammaln(df / 2, size)
        density = constant - rows * size * math.log(math.pi * spread) / 2
        density -= (df + rows) * jnp.log(jnp.diagonal(root, 0, -2, -1)).sum(-1)
        if size == 1:
            return density
        if self.triangular:
            density += size**2 * math.log(math.pi) / 2 - multigammaln(size / 2, size)
        powers = size - np.arange(size) if self.triangular else 1
        logarithms = value[..., np.flatnonzero(self._logged[self._free])]
        return density + size * math.log(2) + (powers * logarithms).sum(-1)
