"""Checks that hold a model's density against its gradient and against its simulations."""

from typing import Any

import numpy as np
from scipy import stats

from seqppl.data.labels import listing
from seqppl.density.program import is_user_function
from seqppl.density.target import Target, evaluate, from_prior
from seqppl.results import checks
from seqppl.runtime.compiling import for_all, over_draws, random_keys
from seqppl.testing.probe import FALSE_ALARM, Disagreement, NotApplicable, Probe

_PRIOR_DRAWS = 4096
# Further out, a logarithm or a log-odds may be that of a rounded value.
_FARTHEST = 20
_SUSPECTS = 3
_RESIDUALS = 2000


def _named(probe: Probe, coordinates: Any) -> str:
    return listing(dict.fromkeys(probe.names[coordinates].tolist()), 6)


@over_draws
def _log_prior(target: Target, z: Any) -> Any:
    _, prior, jacobian = target.terms(z)
    return prior + jacobian


def priors(probe: Probe) -> str:
    """A Metropolis move under the density leaves true draws as likely to go one way as the other."""
    model, target, rng = probe.model, probe.target, probe.rng
    if type(model).__module__.startswith("seqppl.") and not (is_user_function(model) or model.priors):
        raise NotApplicable("they are the zoo's own")
    points = from_prior(target, random_keys(rng, _PRIOR_DRAWS), np.zeros((_PRIOR_DRAWS, target.size)))
    if (outside := np.isnan(points).mean(0) > 0.01).any():
        raise Disagreement(
            f"The prior of {_named(probe, outside)} draws values outside its own support. Correct its `support`."
        )
    bounded = ~target.per_coordinate([latent.has_units for latent in target.latent_sites])
    # The first few draws choose the moves, and the rest judge them.
    first, points = np.split(np.nan_to_num(points), [_PRIOR_DRAWS // 16])
    low, middle, high = np.percentile(first, [25, 50, 75], axis=0)
    density = for_all(_log_prior, target, points, 256)
    # An improper prior has no draws, and its coordinates stay at zero.
    tested = [k for k in probe.some_coordinates(4) if high[k] > low[k]]
    if not tested:
        raise NotApplicable("none can be sampled")
    wrong = []
    for k in tested:
        moved = points.copy()
        with np.errstate(all="ignore"):
            moved[:, k] += (high[k] - low[k]) * rng.normal(size=len(points))
            taken = np.log(rng.random(len(points))) < for_all(_log_prior, target, moved, 256) - density
        taken &= (np.maximum(np.abs(points), np.abs(moved))[:, bounded] < _FARTHEST).all(1)
        before, after = points[taken, k] - middle[k], moved[taken, k] - middle[k]
        rises = np.array([(after > before).sum(), (np.abs(after) > np.abs(before)).sum()])
        chance = stats.binom.cdf(np.minimum(rises, len(after) - rises), len(after), 0.5).min()
        if chance < FALSE_ALARM / 4 / len(tested):
            wrong.append(k)
    if wrong:
        raise Disagreement(
            f"Draws of {_named(probe, wrong)} from the prior do not follow the prior's density. Compare `sample` with "
            "`log_prob` in that distribution and in those that depend on it, and check any transform's Jacobian."
        )
    return f"draws follow the density in {len(tested)} coordinates"


def _slope_error(probe: Probe, z: np.ndarray, k: int, slope: float) -> float:
    """The least relative error over several steps, since a short one meets rounding and a long one curvature."""
    least = np.inf
    for size in (1e-5, 1e-3, 1e-7):
        step = size * probe.unit[k] * (np.arange(len(z)) == k)
        ahead, behind = evaluate(probe.target, z + step).value, evaluate(probe.target, z - step).value
        claimed = slope * probe.unit[k]
        least = np.fmin(least, abs((ahead - behind) / (2 * size) - claimed) / max(abs(claimed), 1))
        if least < 1e-6:
            break
    return float(least)


def gradient(probe: Probe) -> str:
    probe.require_exact()
    errors, undefined = np.zeros(len(probe.z)), np.zeros(len(probe.z), bool)
    for distance in (0, 0.3, 0.3, 0.3):
        z = probe.z + distance * probe.unit * probe.rng.normal(size=len(probe.z))
        found = evaluate(probe.target, z)
        if np.isfinite(found.value):
            undefined |= ~np.isfinite(found.gradient)
            for k in [] if undefined.any() else probe.some_coordinates(6):
                errors[k] = np.maximum(errors[k], _slope_error(probe, z, k, found.gradient[k]))
    if undefined.any():
        raise Disagreement(
            f"The density is finite, but its gradient in {_named(probe, undefined)} is not. The usual cause is a "
            "jnp.where whose unused branch is NaN or infinite, as with a square root or logarithm of zero or less, "
            "or a missing value. Replace the bad input before the operation, not after it."
        )
    if (wrong := errors > 1e-3).any():
        raise Disagreement(
            f"The gradient in {_named(probe, wrong)} differs from finite differences of the density, by up to "
            f"{errors.max():.1%}. Look for stop_gradient, a wrong custom derivative, or a cast to float32."
        )
    return f"matches finite differences to {errors.max():.0e}"


def _score(probe: Probe, y: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The slope of the log-likelihood, per unit."""
    if probe.info.exact:
        return probe.density(probe.z, y)[1] * probe.unit
    ends = [[probe.density(probe.z + way * step, y, noise)[0] for way in (0.1, -0.1)] for step in np.diag(probe.unit)]
    return np.subtract(*np.transpose(ends)) / 0.2


def simulation(probe: Probe) -> str:
    """No other parameters may explain simulated data better than those that made it.

    Half of the simulations propose rivals. On the other half, a rival's likelihood ratio has a mean of at most
    one if the density is that of the simulations, so by Markov's inequality it is rarely large.
    """
    proposing, judging = np.split(probe.simulations, 2)
    keys = random_keys(probe.rng, len(judging))

    def densities(z: np.ndarray, keys: np.ndarray = keys) -> np.ndarray:
        return np.array([probe.density(z, y, key)[0] for y, key in zip(judging, keys, strict=True)])

    own = densities(probe.z)
    possible = np.isfinite(own)
    # A particle filter may lose every particle on data that is possible.
    if possible.mean() < (1 if probe.info.exact else 0.5):
        raise Disagreement(
            f"The density calls {1 - possible.mean():.0%} of the model's own simulations impossible, or is NaN there. "
            "Check that `sample` stays within `support`, and that `log_prob` covers all of it."
        )
    with np.errstate(all="ignore"):
        scores = np.array([_score(probe, y, key) for y, key in zip(proposing, keys, strict=True)])
        scores = np.where(np.isfinite(scores), scores, 0)
        steps = np.nan_to_num(scores.mean(0) / (scores**2).mean(0))
        # The log of an unbiased estimate is too low by about half its variance.
        again = own if probe.info.exact else densities(probe.z, random_keys(probe.rng, len(judging)))
        possible &= np.isfinite(again)
        allowance = ((again - own)[possible] ** 2).sum() / 2
        suspects = np.argsort(-steps * scores.mean(0))[:_SUSPECTS]
        rivals = [probe.z + probe.unit * steps.clip(-1, 1) * (np.arange(len(steps)) == k) for k in suspects]
        gains = np.array([(densities(rival) - own)[possible].sum() for rival in rivals])
    if (better := gains - allowance > np.log(_SUSPECTS / FALSE_ALARM)).any():
        raise Disagreement(
            f"Simulated data is explained better by other values of {_named(probe, suspects[better])} than by those "
            "that made it. `sample` and `log_prob` differ somewhere: look for a variance used as a standard "
            "deviation, a rate as a scale, a transposed matrix, or a normalising constant that was left out."
        )
    return f"no nearby parameters explain {len(probe.simulations)} simulations better"


def residuals(probe: Probe) -> str:
    """On the model's own simulations they are standard normal, which tests what no parameter governs, such as tails."""
    probe.replay.law.require("residual_bounds")
    simulations = probe.simulations[: -(-_RESIDUALS // len(probe.obs.data.values))]
    observed = map(probe.obs.with_values, simulations)
    errors = np.vstack([checks.residuals(probe.replay, obs, probe.seed()) for obs in observed])
    # A particle filter's residuals are only close to normal.
    allowance = 0 if probe.info.exact else 0.02
    for name, column in zip(probe.obs.data.columns, errors.T, strict=True):
        column = column[~np.isnan(column)]
        if not len(column):
            continue
        distance = max(stats.kstest(column, "norm").statistic, stats.kstest(np.abs(column), "halfnorm").statistic)
        if stats.kstwo.sf(distance - allowance, len(column)) < FALSE_ALARM / 2 / errors.shape[1]:
            raise Disagreement(
                f"On simulated data, the residuals of {name!r} should be standard normal, but have mean "
                f"{column.mean():.2f}, sd {column.std():.2f} and excess kurtosis {stats.kurtosis(column):.1f}. "
                "Check that the emission's `sample`, `log_prob` and `cdf` describe one distribution."
            )
    return f"standard normal on {len(simulations)} simulations"
