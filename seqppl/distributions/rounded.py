"""An emission whose values are recorded only to the nearest point of a grid."""

import math
from functools import singledispatch
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.nn import one_hot
from jax.scipy.special import log_ndtr, logsumexp
from numpyro.distributions import Distribution, constraints

from seqppl.distributions import emission as emissions
from seqppl.distributions import special
from seqppl.distributions.elliptical import Elliptical, marginals, scatter
from seqppl.distributions.families import wrapped
from seqppl.distributions.quadrature import interval_terms, log_scale_width
from seqppl.kernels.autodiff import fast_if, log_sum_exp, safe_log
from seqppl.kernels.matrices import along_last, covariance_root, diagonal, matvec, outer

# Where the log-density changes by less than this across an interval, a series replaces a difference that would cancel.
_FLAT = 0.01


class Rounded(Distribution):
    """`base_dist`, rounded to the nearest of `origin + k resolution`.

    `log_prob` is the probability of the interval around a value, divided by its width. So it stays on the scale
    of a density, and is bounded however narrow `base_dist` is. For positive values the lowest interval reaches down
    to 0. The zeros of a `HurdleGamma` take in the values that round to 0, and their probability is not divided.

    Args:
        base_dist: a `Normal`, `StudentT`, `LogNormal`, `Gamma`, `HurdleGamma` or `VonMises`; or a
            `MultivariateNormal` or `MultivariateStudentT`, for which the probability of a box is approximate.
        resolution: the step of the grid, for all columns or for each. With 0, a column is exact.
        origin: any point of the grid. With NaN, draws are not rounded.
        levels: for speed, the few values that the data takes, in increasing order. Each is then scored once.

    Example:
        >>> import numpy as np
        >>> from numpyro.distributions import Normal
        >>> from seqppl.distributions import Rounded
        >>> round(float(np.exp(Rounded(Normal(0.0, 1.0), 1.0).log_prob(0.0))), 3)
        0.383
    """

    pytree_data_fields = ("base_dist", "resolution", "origin", "levels")

    def __init__(
        self,
        base_dist: Distribution,
        resolution: Any,
        origin: Any = 0.0,
        *,
        levels: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if type(base_dist) not in _log_average.registry:
            raise TypeError(
                "Rounded takes a Normal, StudentT, LogNormal, Gamma, HurdleGamma, VonMises, MultivariateNormal or "
                f"MultivariateStudentT; got {type(base_dist).__name__}. Call to_event or expand on the result."
            )
        self.base_dist, self.resolution, self.origin, self.levels = base_dist, resolution, origin, levels
        super().__init__(base_dist.batch_shape, base_dist.event_shape, validate_args=validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return self.base_dist.support

    def log_prob(self, value: Any) -> Array:
        return emissions.log_density(self, jnp.asarray(value, jnp.result_type(float, value)), False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return emissions.sample(self, key, (*sample_shape, *self.batch_shape))

    def nearest(self, x: Array) -> Array:
        """The value that is recorded for x."""
        step, base = self.resolution, self.base_dist
        point = self.origin + step * jnp.round((x - self.origin) / step)
        if isinstance(base, dist.Gamma | dist.LogNormal):
            point = jnp.where(point > _FLAT * step, point, point + step)
        elif isinstance(base, dist.HurdleGamma):
            point = jnp.where(x < step / 2, 0, point)
        elif isinstance(base, dist.VonMises):
            point = wrapped(point)
        return jnp.where(jnp.isnan(point), x, point)


def _normal_interval(z: Array, width: Array) -> tuple[Array, Array, Array]:
    """For a standard normal and an interval centred on z: the log of its average density, its mean and variance."""
    flat = width * (1 + abs(z)) < _FLAT
    # Folded into the lower tail, where probabilities keep their digits.
    side, wide = jnp.where(z > 0, -1, 1), jnp.where(flat, 1, width)
    lower, upper = side * z - wide / 2, side * z + wide / 2
    log_lower, log_upper = log_ndtr(jnp.stack([lower, upper]), series_order=5)
    log_mass = log_upper + jnp.log(-jnp.expm1(log_lower - log_upper))
    at_lower, at_upper = (jnp.exp(-(end**2) / 2 - log_mass) / math.sqrt(2 * math.pi) for end in (lower, upper))
    mean = at_lower - at_upper
    variance = (1 + lower * at_lower - upper * at_upper - mean**2).clip(0, 1)
    uniform = jnp.where(flat, width, 0) ** 2 / 12
    series = jnp.log1p(uniform * (z**2 - 1) / 2) - (z**2 + math.log(2 * math.pi)) / 2
    return (
        jnp.where(flat, series, log_mass - jnp.log(wide)),
        jnp.where(flat, z * (1 - uniform), side * mean),
        jnp.where(flat, uniform, variance),
    )


def _terms_around(log_density: Any, z: Array, width: Array, scale: Array) -> tuple[Array, Array]:
    """`interval_terms` for the average of a density that peaks at 0, over an interval centred on z."""
    unit = jnp.maximum(width, jnp.finfo(z.dtype).eps * scale)
    shares, terms = interval_terms(lambda share: log_density(z + width * share), -0.5, 0.5, -z / unit, scale / unit)
    return z + width * shares, terms


def _student_interval(z: Array, width: Array, df: Array) -> tuple[Array, Array, Array]:
    """`_normal_interval` for a standard t."""
    points, terms = _terms_around(lambda x: special.log_student(x**2, df), z, width, jnp.sqrt(jnp.minimum(df, 4.0)))
    log_average = logsumexp(terms, 0)
    weights = jnp.exp(terms - log_average)
    mean = (weights * points).sum(0)
    return log_average, mean, (weights * (points - mean) ** 2).sum(0)


def _lower_end(y: Array, width: Array) -> Array:
    """Of the interval around a positive value, as a share of that value less one."""
    return jnp.where(y > (1 + _FLAT) * width, -width / (2 * y), -1)


@singledispatch
def _log_average(base: Any, y: Array, width: Array) -> Array:
    """The log of the probability of the interval around y, divided by its width."""
    raise NotImplementedError


@_log_average.register
def _(base: dist.Normal, y: Array, width: Array) -> Array:
    return _normal_interval((y - base.loc) / base.scale, width / base.scale)[0] - jnp.log(base.scale)


@_log_average.register
def _(base: dist.StudentT, y: Array, width: Array) -> Array:
    return _student_interval((y - base.loc) / base.scale, width / base.scale, base.df)[0] - jnp.log(base.scale)


@_log_average.register
def _(base: dist.VonMises, y: Array, width: Array) -> Array:
    def log_density(angle: Array) -> Array:
        return special.log_von_mises(jnp.sin(angle / 2), base.concentration)

    _, terms = _terms_around(log_density, wrapped(y - base.loc), width, log_scale_width(base.concentration))
    return logsumexp(terms, 0)


@_log_average.register
def _(base: dist.LogNormal, y: Array, width: Array) -> Array:
    step = jnp.where(width > 0, width, y)
    lowest, z = _lower_end(y, step) == -1, (jnp.log(y) - base.loc) / base.scale
    lower, upper = jnp.log1p(jnp.where(lowest, 0, _lower_end(y, step))), jnp.log1p(step / (2 * y))
    span = (upper - lower) / base.scale
    between = _normal_interval(z + (upper + lower) / (2 * base.scale), span)[0] + jnp.log(span)
    log_mass = jnp.where(lowest, log_ndtr(z + upper / base.scale, series_order=5), between)
    return jnp.where(width > 0, log_mass - jnp.log(step), base.log_prob(y))


def _log_gamma_mass(base: Any, y: Array, lower: Array, upper: Array) -> Array:
    """Between y (1 + lower) and y (1 + upper), integrated over the logarithm of the ratio to y."""
    shape = base.concentration
    from_mean, at_mean = jnp.log(y * base.rate / shape), special.log_peak(shape) + jnp.log(shape)

    def log_density(v: Array) -> Array:
        return at_mean + shape * (from_mean + v - jnp.expm1(from_mean + v))

    terms = interval_terms(log_density, jnp.log1p(lower), jnp.log1p(upper), -from_mean, log_scale_width(shape))[1]
    return logsumexp(terms, 0)


@_log_average.register
def _(base: dist.Gamma, y: Array, width: Array) -> Array:
    step = jnp.where(width > 0, width, jnp.finfo(y.dtype).eps * y)
    return _log_gamma_mass(base, y, _lower_end(y, step), step / (2 * y)) - jnp.log(step)


@_log_average.register
def _(base: dist.HurdleGamma, y: Array, width: Array) -> Array:
    step = jnp.where(width > 0, width, jnp.where(y > 0, jnp.finfo(y.dtype).eps * y, 1))
    zero = y < width / 2
    centre = jnp.where(y > 0, y, step)
    lower, upper = jnp.where(zero, -1, -step / (2 * centre)).clip(-1), step / (2 * centre) - zero
    drawn = safe_log(1 - base.gate) + _log_gamma_mass(base, centre, lower, upper)
    at_zero = log_sum_exp(jnp.stack(jnp.broadcast_arrays(safe_log(base.gate), jnp.where(zero, drawn, -jnp.inf))), 0)
    return jnp.where(zero | (y == 0), at_zero, drawn - jnp.log(step))


def _absorb(base: Any, y: Array, width: Array) -> tuple[Array, ...]:
    """The log of the average density over a box, and the mean, scatter and df of the missing entries given it.

    Each entry's interval is scored given those before it, and the rest keep their family with matched moments
    (Mendell and Elston's approximation). The boxes' probabilities sum to one. The error comes from intervals that
    are wide for their spread, so those go last. One rounded column is then exact, and so is an uncorrelated normal.
    """
    heavy, size = isinstance(base, dist.MultivariateStudentT), y.shape[-1]
    batch = jnp.broadcast_shapes(y.shape[:-1], base.batch_shape)

    def absorb(state: tuple[Array, ...], chosen: Array) -> tuple[tuple[Array, ...], None]:
        def entry(vector: Array) -> Array:
            return along_last(jnp.add, jnp.where(chosen[..., None] == jnp.arange(size), vector, 0))

        total, mean, cov, df = state
        column = matvec(cov, one_hot(chosen, size, dtype=y.dtype))
        seen, scale = ~jnp.isnan(entry(y)), jnp.sqrt(entry(column))
        z, span = (jnp.nan_to_num(entry(y)) - entry(mean)) * seen / scale, entry(width) / scale
        log_average, shift, variance = _student_interval(z, span, df) if heavy else _normal_interval(z, span)
        slopes = column / scale[..., None]
        explained = outer(slopes, slopes)
        stretch = (df + shift**2 + variance) / (df + 1) if heavy else jnp.ones(batch, y.dtype)
        kept = variance * df / (df + 2) if heavy else variance
        after = (
            total + log_average - jnp.log(scale),
            mean + slopes * shift[..., None],
            (cov - explained) * stretch[..., None, None] + explained * kept[..., None, None],
            df + 1,
        )
        return tuple(
            jnp.where(jnp.expand_dims(seen, range(len(batch) - new.ndim, 0)), new, old)
            for new, old in zip(after, state, strict=True)
        ), None

    start = (0.0, base.loc, scatter(base), jnp.minimum(base.df, special.MAX_DF) if heavy else 0.0)
    shapes = (batch, (*batch, size), (*batch, size, size), batch)
    state = tuple(jnp.broadcast_to(part, shape).astype(y.dtype) for part, shape in zip(start, shapes, strict=True))
    return lax.scan(absorb, state, jnp.moveaxis(jnp.argsort(width**2 / diagonal(scatter(base))), -1, 0))[0]


@_log_average.register
def _(base: Elliptical, y: Array, width: Array) -> Array:
    return _absorb(base, y, width)[0]


@emissions.family_log_prob.register
def _(emission: Rounded, value: Array) -> Array:
    return _log_average(emission.base_dist, value, jnp.asarray(emission.resolution, value.dtype))


@emissions.family_log_density.register
def _(emission: Rounded, y: Array, complete: bool) -> Array:
    if emission.event_dim:
        return emissions.family_log_prob(emission, y)
    score = emissions.family_log_density.dispatch(object)
    if emission.levels is None or y.ndim <= len(emission.batch_shape) or len(y) <= len(emission.levels):
        return score(emission, y, complete)
    levels, missing = jnp.asarray(emission.levels, y.dtype), jnp.isnan(y)
    place = jnp.searchsorted(levels, y, method="scan_unrolled").clip(max=len(levels) - 1)

    def looked_up() -> Array:
        table = score(emission, jnp.expand_dims(levels, range(1, y.ndim)), True)
        return jnp.where(missing, 0, jnp.take_along_axis(table, place, 0))

    # Without the checkpoint, a gradient would set aside the memory of both branches.
    return fast_if((missing | (levels[place] == y)).all(), looked_up, jax.checkpoint(lambda: score(emission, y, False)))


@emissions.family_cdf_bounds.register
def _(emission: Rounded, y: Array) -> tuple[Array, Array]:
    base, width = emission.base_dist, emission.resolution
    base = marginals(base) if emission.event_dim else base
    lower, upper, seam = y - width / 2, y + width / 2, jnp.zeros(())
    if isinstance(base, dist.Gamma | dist.LogNormal):
        lower = y * (1 + _lower_end(y, width))
    elif isinstance(base, dist.HurdleGamma):
        lower = jnp.maximum(lower, 0)
    elif isinstance(base, dist.VonMises):
        # The circle is cut between two intervals, and not through the one that holds pi.
        cut = emission.nearest(jnp.asarray(-math.pi, y.dtype)) - width / 2
        seam = emissions.cdf_bounds(base, cut)[0] + jnp.floor((y - cut) / (2 * math.pi))
    return emissions.cdf_bounds(base, lower)[0] - seam, emissions.cdf_bounds(base, upper)[1] - seam


@emissions.family_sample.register
def _(emission: Rounded, key: Array, batch: tuple[int, ...]) -> Array:
    return emission.nearest(emissions.sample(emission.base_dist, key, batch))


@emissions.given_observed.register
def _(emission: Rounded, key: Array, y: Array) -> Array:
    base = emission.base_dist
    if emission.event_dim:
        _, mean, cov, df = _absorb(base, y, jnp.asarray(emission.resolution, y.dtype))
        root = covariance_root(cov * outer(jnp.isnan(y), jnp.isnan(y)))
        if isinstance(base, dist.MultivariateStudentT):
            base = dist.MultivariateStudentT(df, mean, root, validate_args=False)
        else:
            base = dist.MultivariateNormal(mean, scale_tril=root, validate_args=False)
    draw = emissions.sample(base, key, y.shape[: y.ndim - emission.event_dim])
    return jnp.where(jnp.isnan(y), emission.nearest(draw), y)
