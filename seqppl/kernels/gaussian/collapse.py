"""Many outputs with independent noise, collapsed to as many as the states that they load on (Jungbacker and Koopman).

In units of its noise a row is y = C x + N(0, I), over the entries that are observed. If B is an orthonormal basis for
the columns of that C, then B' y = B' C x + N(0, I) says all that the row does about x. The rest, e = y - B B' y, is
noise. With u and G the derivatives in B' y and B' C, and x the smoothed mean, the derivative with respect to

    y  is  B u - e        C  is  the sum of B G + e x'.

So the basis is never differentiated, and the gradient holds where a row has fewer entries than there are states.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.kernels import loops
from seqppl.kernels.autodiff import with_gradient
from seqppl.kernels.gaussian.likelihood import score
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import covariance_root, diagonal, invert_lower, matmul, matvec, outer, triangularise


class Basis(NamedTuple):
    """B at each step: the observed rows of `columns`, times `whitener`'."""

    columns: Array
    whitener: Array
    observed: Array

    def times(self, coordinates: Array) -> Array:
        return jnp.where(self.observed, matmul(matvec(self.whitener.mT, coordinates), self.columns.T), 0)

    def split(self, y: Array) -> tuple[Array, Array]:
        """B' y, and e."""
        y = jnp.where(self.observed, y, 0)
        coordinates = matvec(self.whitener, matmul(y, self.columns))
        return coordinates, y - self.times(coordinates)


class Collapsed(NamedTuple):
    system: System
    y: Array  # B' y, NaN where B has a column of zeros
    residual: Array  # e
    log_remainder: Array  # its log density at each step
    basis: Basis


def _orthonormal(loadings: Array) -> Array:
    """Gram-Schmidt, twice over, since once leaves the columns only as orthogonal as they are well conditioned."""

    def once(columns: Array, _: None) -> tuple[Array, None]:
        return matmul(columns, invert_lower(triangularise(columns.T, columns.shape[1])[0]).T), None

    return loops.scan(once, loadings, length=2)[0]


@partial(jax.jit, static_argnames="whole_rows")
def collapsed(system: System, y: Array, *, whole_rows: bool) -> Collapsed:
    """`system` has unit noise on its outputs, in place of its `observation_cov`, and constant loadings.

    Those may be narrower than the state. `whole_rows` promises that each row is wholly observed or wholly missing.
    """
    loadings, observed = system.observation, ~jnp.isnan(y)
    (outputs, size), columns = loadings.shape, _orthonormal(loadings)
    if whole_rows:
        gram = matmul(columns.T, columns)
    else:
        gram = matmul(observed.astype(y.dtype), outer(columns, columns).reshape(outputs, -1)).reshape(-1, size, size)
    # A pivot that should be zero comes out as several roundings of the sum over the outputs.
    root = covariance_root(gram, rounding=16 * outputs)
    basis, present = Basis(columns, invert_lower(root), observed), (diagonal(root) > 0) & observed.any(1, keepdims=True)
    projected, residual = basis.split(y)
    log_remainder = -((residual**2).sum(1) + (observed.sum(1) - present.sum(1)) * math.log(2 * math.pi)) / 2
    design = matmul(root.mT, matmul(columns.T, loadings))
    design = jnp.pad(design, [(0, 0)] * (design.ndim - 1) + [(0, len(system.initial_mean) - size)])
    small = system._replace(observation=design, observation_cov=jnp.eye(size, dtype=y.dtype))
    return Collapsed(small, jnp.where(present, projected, jnp.nan), residual, log_remainder, basis)


def _value_and_gradient(system: System, y: Array, *, whole_rows: bool) -> tuple[Array, Any]:
    small, projected, residual, log_remainder, basis = collapsed(system, y, whole_rows=whole_rows)
    (columns, whitener, observed), size = basis, basis.columns.shape[1]
    found = score(small, projected)
    in_design = matmul(whitener.mT, found.system.observation[..., :size])
    if whole_rows:
        in_loadings = matmul(columns, in_design)
    else:
        summed = matmul(observed.T.astype(y.dtype), in_design.reshape(len(y), -1)).reshape(-1, size, size)
        in_loadings = (columns[..., None] * summed).sum(1)
    in_loadings += matmul(residual.T, found.smoothed[:, :size])
    in_y = basis.times(found.y) - residual
    in_system = found.system._replace(observation=in_loadings, observation_cov=system.observation_cov)
    return found.value + log_remainder.sum(), (in_system, in_y)


def _differentiable(*, whole_rows: bool) -> Any:
    traced = jax.jit(partial(_value_and_gradient, whole_rows=whole_rows))
    return with_gradient(lambda *arguments: traced(*arguments)[0], traced)


_LOG_LIKELIHOOD = {whole_rows: _differentiable(whole_rows=whole_rows) for whole_rows in (False, True)}


def log_likelihood(system: System, y: Array, *, whole_rows: bool) -> Array:
    """For the arguments of `collapsed`."""
    return _LOG_LIKELIHOOD[whole_rows](system._replace(observation_cov=jnp.zeros((0, 0), y.dtype)), y)


@jax.jit
def standardised_innovations(loadings: Array, y: Array, mean: Array, cov: Array) -> Array:
    """Each output given the past and the outputs before it, from the predicted moments of the states it loads on."""

    def step(carry: tuple[Array, Array], output: tuple[Array, Array]) -> tuple[Any, Array]:
        (mean, root), (row, values) = carry, output
        loading, observed = matvec(root.mT, row), ~jnp.isnan(values)
        sd = jnp.sqrt(1 + (loading**2).sum(1))
        error = (values - (mean * row).sum(1)) / sd
        # Potter's update of the root, at all times at once.
        cross = jnp.where(observed[:, None], matvec(root, loading) / sd[:, None], 0)
        mean += cross * jnp.where(observed, error, 0)[:, None]
        return (mean, root - outer(cross, loading / (1 + sd[:, None]))), error

    return loops.scan(step, (mean, covariance_root(cov)), (loadings, y.T))[1].T
