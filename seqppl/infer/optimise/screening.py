"""The first steps of L-BFGS from many starts at once.

For a small model a step costs far more on the host than in the density, so here all runs share each operation. The line
search only backtracks. A run that needs more care is finished by `lbfgs.maximise`.
"""

import numpy as np

from seqppl.density.target import POSTERIOR, Target, evaluator
from seqppl.infer.optimise.lbfgs import MAX_DENSE, STEEP, OptimisationResult, equilibrated

# In nats, below the best optimum.
HOPELESS = 20
_MAX_EVALUATIONS = 40
_MEMORY = 12
# The longest step, in units. A longer one may cross to another hill.
_MAX_STEP = 2.0
_SUFFICIENT_GAIN = 1e-4
# A run is given up if it would not reach the bar by gaining so many times more than in its last few steps.
_RECENT, _PATIENCE = 5, 10


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, b)[:, None]


def _direction(slope: np.ndarray, scale: np.ndarray, pairs: list[tuple[np.ndarray, ...]]) -> np.ndarray:
    """Nocedal's two loops. A run has a weight of 0 in the pairs that it lacks."""
    direction, shares = slope.copy(), []
    for step, change, weight in reversed(pairs):
        shares.append(weight * _dot(step, direction))
        direction -= shares[-1] * change
    direction *= scale
    for step, change, weight in pairs:
        direction += (shares.pop() - weight * _dot(change, direction)) * step
    return direction


def screen(
    target: Target, starts: np.ndarray, unit: np.ndarray, tolerance: float, bar: float | None = None
) -> list[OptimisationResult]:
    """Climb the posterior from each start, at which it must be finite, until no slope per width exceeds `tolerance`.

    With a `bar`, which is raised to the best peak found, runs that are too slow to come near it are left out.
    """
    at = evaluator(target, POSTERIOR)
    z, (value, _, _, gradient) = starts.copy(), at(starts)
    widths = equilibrated(target, at, z, value, gradient, np.tile(unit, (len(z), 1)), unit)
    scale, length, heights = np.ones((len(z), 1)), np.ones((len(z), 1)), [value]
    pairs: list[tuple[np.ndarray, ...]] = []
    hopeful = np.ones(len(z), bool)
    with np.errstate(all="ignore"):
        for _ in range(_MAX_EVALUATIONS):
            slope = gradient * widths
            climbing = np.abs(slope).max(1) > tolerance
            if bar is not None and len(heights) > _RECENT:
                bar = max(bar, value[~climbing].max(initial=bar))
                hopeful &= ~climbing | (value + _PATIENCE * (value - heights[-1 - _RECENT]) > bar - margin(target))
            if not (climbing := climbing & hopeful).any():
                break
            step = _direction(slope, scale, pairs)
            step *= length / np.maximum(np.abs(step * widths / unit).max(1, keepdims=True) / _MAX_STEP, 1)
            tried, reached, steepness = z + step * widths, np.full(len(z), -np.inf), gradient.copy()
            found = at(tried[climbing])
            reached[climbing], steepness[climbing] = np.where(found.finite, found.value, -np.inf), found.gradient

            gain, promised = (reached - value)[:, None], _dot(step, slope)
            taken = gain >= _SUFFICIENT_GAIN * promised
            change = np.where(taken, slope - steepness * widths, 0)
            curved = taken & (_dot(step, change) > 0)
            pairs = [*pairs[1 - _MEMORY :], (step, change, np.where(curved, 1 / _dot(step, change), 0))]
            scale = np.where(curved, _dot(step, change) / _dot(change, change), scale)
            # Back to the top of the parabola through both ends, or further where the slope is still rising.
            shorter = length * np.nan_to_num(promised / (2 * (promised - gain))).clip(0.1, 0.5)
            length = np.where(curved, 1, np.where(taken, 3 * length, shorter))
            z, gradient = np.where(taken, tried, z), np.where(taken, steepness, gradient)
            heights.append(value := np.where(taken[:, 0], reached, value))
    if not hopeful.any():
        return []
    z, value, gradient, widths = z[hopeful], value[hopeful], gradient[hopeful], widths[hopeful]
    widths = equilibrated(target, at, z, value, gradient, widths, unit)
    steepest = np.abs(gradient * widths).max(1)
    fields = z, value.tolist(), (steepest < 10 * tolerance).tolist(), widths, (steepest < STEEP).tolist()
    return list(map(OptimisationResult, *fields, starts[hopeful]))


def margin(target: Target) -> float:
    """An optimum this many nats below the best cannot make up for it in width."""
    return HOPELESS + target.size * (target.size <= MAX_DENSE)
