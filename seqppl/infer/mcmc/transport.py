"""The sampler's coordinates: a map under which the posterior is close to a standard normal, learnt from draws.

It is a linear map followed by a bend in each coordinate. The bend cures the logarithm of a scale near zero, or of a
rare move's odds, which has a long tail on one side and a cliff on the other. Both are fitted to the scores, the
gradients of the log posterior. Where the map can fit exactly those carry no sampling noise, so few draws go a long way.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from seqppl.density.target import POSTERIOR, Target, value_and_gradient
from seqppl.infer.optimise.modes import Metric

# How many draws the current metric is worth when it is updated; its correlations, one more for each coordinate.
_METRIC_WEIGHT = 5
_MAX_DRAWS_FOR_WARP = 400
# The bends tried: strengths, as the inverse tanh of the skew; and places and widths, in standard deviations.
_STRENGTHS = (0.15, 0.4, 0.7, 1.0, 1.4)
_MAX_STRENGTH = 1.7
_SHAPES = ((1.5, 2.0), (1.5, 1.2), (0.5, 1.5), (0.5, 0.7), (-0.7, 1.5), (-0.7, 0.7))
# A bend must lower the misfit by more than chance would: by this share, over the number of draws.
_CHANCE = 8


class Warp(NamedTuple):
    """The hyperbola x = t + skew sqrt(1 + t^2) in each coordinate, where t = (z - bend) / width.

    Its slope is bounded on both sides, so a tail that the draws missed is stretched by a bounded factor.
    """

    skew: np.ndarray
    bend: np.ndarray
    width: np.ndarray

    @classmethod
    def none(cls, size: int) -> "Warp":
        return cls(np.zeros(size), np.zeros(size), np.ones(size))

    def inverse(self, x: Any, numpy: Any = np) -> tuple[Any, Any]:
        """z, and up to a constant the logarithm of the Jacobian dz/dx."""
        rest = 1 - self.skew**2
        root = numpy.sqrt(x**2 + rest)
        return self.bend + self.width * (x - self.skew * root) / rest, numpy.log1p(-self.skew * x / root).sum(-1)

    def _terms(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x, dx/dt, and the slope of the logarithm of that."""
        t = (z - self.bend) / self.width
        root = np.sqrt(1 + t * t)
        slope = 1 + self.skew * t / root
        return t + self.skew * root, slope, self.skew / (root * root * root * slope)

    def forward(self, z: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """x, and the score there."""
        x, slope, turning = self._terms(z)
        return x, (score * self.width - turning) / slope

    def score_of_z(self, z: np.ndarray, score: np.ndarray) -> np.ndarray:
        _, slope, turning = self._terms(z)
        return (score * slope + turning) / self.width


class Sample(NamedTuple):
    """Points z, with the log posterior and its gradient at each."""

    points: np.ndarray
    log_density: np.ndarray
    scores: np.ndarray


def _times(rows: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return rows @ factor if factor.ndim == 2 else rows * factor


def _inverse(factor: np.ndarray) -> np.ndarray:
    if factor.ndim == 1:
        return 1 / factor
    # Rows are brought to one size first, since coordinates may differ in units by many digits.
    size = np.abs(factor).max(1)
    return np.linalg.inv(factor / size[:, None]) / size


class Transport(NamedTuple):
    """The map from u, through x = metric.position(u), to z."""

    metric: Metric
    warp: Warp

    def _mapped(self, u: Any) -> tuple[Any, Any]:
        centre, factor = self.metric
        # `metric.position` serves stacks of points by a transpose, which XLA would make anew at each step.
        return self.warp.inverse(centre + (factor @ u if factor.ndim == 2 else factor * u), jnp)

    def potential(self, target: Any, u: Any) -> Any:
        z, log_jacobian = self._mapped(u)
        return -target.log_posterior(z) - log_jacobian

    def potential_and_grad(self, target: Target, u: Any) -> tuple[Any, Any]:
        (z, log_jacobian), pull_back = jax.vjp(self._mapped, u)
        (value, _), gradient = value_and_gradient(target, POSTERIOR, z)
        return -value - log_jacobian, -pull_back((gradient, jnp.ones_like(log_jacobian)))[0]

    def to_sampler(self, sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """u, the potential and its gradient."""
        x, scores = self.warp.forward(sample.points, sample.scores)
        u = _times(x - self.metric.centre, _inverse(self.metric.factor).T)
        return u, -sample.log_density - self.warp.inverse(x)[1], -_times(scores, self.metric.factor)

    def from_sampler(self, u: np.ndarray, potential: np.ndarray, gradient: np.ndarray) -> Sample:
        z, log_jacobian = self.warp.inverse(self.metric.position(u))
        scores = self.warp.score_of_z(z, -_times(gradient, _inverse(self.metric.factor)))
        return Sample(z, -potential - log_jacobian, scores)


def _pull_of_others(transport: Transport, z: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The part of each coordinate's score that the metric puts down to the other coordinates, at unit length."""
    if transport.metric.factor.ndim == 1:
        return np.zeros_like(z)
    x, inverse = transport.warp.forward(z, scores)[0], _inverse(transport.metric.factor)
    precision = inverse.T @ inverse
    pull = (x - x.mean(0)) @ (precision - np.diag(np.diag(precision)))
    return np.nan_to_num(pull / np.linalg.norm(pull, axis=0))


def _fitted_warp(transport: Transport, z: np.ndarray, scores: np.ndarray) -> Warp:
    """For each coordinate, the bend under which its score is nearest to linear, as a Gaussian's is.

    The other coordinates count too, so a bend that would curve a narrow ridge between two of them is not chosen.
    """
    middle, spread, pull = np.median(z, 0), z.std(0), _pull_of_others(transport, z, scores)

    def warp_of(strength: Any, place: Any, width: Any) -> Warp:
        return Warp(np.tanh(strength), middle + np.sign(strength) * place * spread, width * spread)

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", a, b)

    def misfit(candidate: np.ndarray) -> np.ndarray:
        x, score = (values - values.mean(0) for values in warp_of(*candidate).forward(z, scores))
        x_pull, score_pull, x_x = dot(x, pull), dot(score, pull), dot(x, x)
        explained = score_pull**2 + (dot(x, score) - x_pull * score_pull) ** 2 / (x_x - x_pull**2)
        return np.nan_to_num(x_x * (dot(score, score) - explained), nan=np.inf)

    best = np.tile([[0.0], *np.transpose(_SHAPES[:1])], z.shape[1])
    straight = least = misfit(best)

    def consider(trials: list[tuple[Any, Any, Any]]) -> None:
        nonlocal best, least
        for strength, place, width in trials:
            trial = np.array(np.broadcast_arrays(np.clip(strength, -_MAX_STRENGTH, _MAX_STRENGTH), place, width))
            found = misfit(trial)
            best, least = np.where(found < least, trial, best), np.minimum(found, least)

    consider([(sign * strength, *best[1:]) for strength in _STRENGTHS for sign in (1, -1)])
    consider([(best[0], *shape) for shape in _SHAPES[1:]])
    for change in (1.25, 1.12, 1.05):
        consider([(best[0] * factor, *best[1:]) for factor in (change, 1 / change)])
    bent = (best[0] != 0) & (least < straight * (1 - _CHANCE / len(z)))
    return Warp(*np.where(bent, warp_of(*best), Warp.none(len(bent))))


def _matrix_power(matrix: np.ndarray, power: float) -> np.ndarray:
    strengths, directions = np.linalg.eigh(matrix)
    return directions * strengths**power @ directions.T


def _rescaling(u: np.ndarray, scores: np.ndarray, *, dense: bool) -> np.ndarray:
    """The factor whose covariance is halfway between that of the draws and the inverse of that of the scores.

    For a Gaussian the two agree, and their errors cancel. Both arguments are centred.
    """
    spread, slope = ((values**2).sum(0) + _METRIC_WEIGHT for values in (u, scores))
    scale = (spread / slope) ** 0.25
    if not dense:
        return scale
    prior = (_METRIC_WEIGHT + len(scale)) * np.eye(len(scale))
    spread, slope = (values.T @ values + prior for values in (u / scale, scores * scale))
    root = np.linalg.cholesky(slope)
    inverse = np.linalg.inv(root)
    return scale[:, None] * _matrix_power(inverse.T @ _matrix_power(root.T @ spread @ root, 0.5) @ inverse, 0.5)


def refitted(transport: Transport, sample: Sample) -> tuple[Transport, float]:
    """The map fitted to a sample of [chain, draw], and the largest factor by which it rescales any direction."""
    chains, _, size = sample.points.shape
    z, scores = sample.points.reshape(-1, size), sample.scores.reshape(-1, size)
    few = np.s_[:: -(-len(z) // _MAX_DRAWS_FOR_WARP)]
    with np.errstate(all="ignore"):
        warp = _fitted_warp(transport, z[few], scores[few])
        before, (x, scores) = transport.warp.forward(z, scores)[0], warp.forward(z, scores)
        stretch = np.where(before.std(0) > 0, x.std(0) / before.std(0), 1)
        factor = (transport.metric.factor.T * stretch).T
        # Chains may differ in their labels, so each is taken about its own mean.
        whitened = _times(x - x.mean(0), _inverse(factor).T), _times(scores, factor)
        by_chain = (values.reshape(chains, -1, size) for values in whitened)
        centred = [(values - values.mean(1, keepdims=True)).reshape(-1, size) for values in by_chain]
        try:
            change = _rescaling(*centred, dense=factor.ndim == 2)
            scales = np.linalg.svd(change, compute_uv=False) if change.ndim == 2 else change
        except np.linalg.LinAlgError:
            return transport, np.inf
        factor = _times(factor, change)
        # The mean score is zero at the true centre, and shows the way there.
        centre = Metric(x.mean(0), factor).position(_times(scores.mean(0), factor).clip(-1, 1))
    if not (np.isfinite(factor).all() and np.isfinite(centre).all() and scales.min() > 0):
        return transport, np.inf
    return Transport(Metric(centre, factor), warp), float(max(scales.max(), 1 / scales.min()))
