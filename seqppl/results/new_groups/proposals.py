"""Gaussian proposals for importance sampling, fitted to points already tried. The first axis runs over problems."""

import numpy as np

# A quadratic stands for a log-density if it misses it by no more than this, in nats.
_MISFIT = 0.3
_BISECTIONS = 12
# In units of the last digit.
_RESOLVED = 1000
# A mode that is lower than the highest by so many nats is not worth a search.
_NEGLIGIBLE = 8


def normalised(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one along the last axis; equal ones if all are zero."""
    top = log_weights.max(-1, keepdims=True)
    weights = np.exp(np.subtract(log_weights, top, out=np.zeros(log_weights.shape), where=top > -np.inf))
    return weights / weights.sum(-1, keepdims=True)


def effective_size(log_weights: np.ndarray) -> np.ndarray:
    return 1 / np.square(normalised(log_weights)).sum(-1)


def moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and a root of the covariance."""
    mean = (weights[:, None] @ points)[:, 0]
    # No narrower than the numbers can resolve, where a subject's constant values drive its spread toward zero.
    resolution = _RESOLVED * np.spacing(1 + np.abs(mean))[..., None] * np.eye(mean.shape[1])
    deviations = np.sqrt(weights)[..., None] * (points - mean[:, None])
    return mean, np.linalg.qr(np.concatenate([deviations, resolution], 1), mode="r").mT


def tempered(earlier: np.ndarray, later: np.ndarray, least: float) -> np.ndarray:
    """Weights as far along the geometric path from one target to the next as leaves `least` effective points."""
    # An impossible point counts as the least likely one, so that a spread is always left to measure.
    with np.errstate(invalid="ignore"):
        change = later - earlier
    finite = np.isfinite(change)
    change = np.where(
        finite, change, np.nan_to_num(change.min(1, keepdims=True, where=finite, initial=np.inf), posinf=0)
    )
    # The power is sought by its logarithm, since one step may bring any amount of information.
    low, high = np.full((len(change), 1), -60.0), np.zeros((len(change), 1))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        holds = effective_size(earlier + np.exp(middle) * change)[:, None] >= least
        low, high = np.where(holds, middle, low), np.where(holds, high, middle)
    return normalised(earlier + np.exp(low) * change)


def laplace(points: np.ndarray, log_density: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The Gaussian whose log-density fits these values by least squares, and whether it fits them well."""
    count, dimension = points.shape[1:]
    centre, root = moments(points, np.full(points.shape[:2], 1 / count))
    scores = (points - centre[:, None]) @ np.linalg.inv(root).mT
    rows, columns = np.triu_indices(dimension)
    design = np.concatenate([scores, scores[..., rows] * scores[..., columns]], -1)
    design -= design.mean(1, keepdims=True)
    finite = np.isfinite(log_density).all(1)
    values = np.where(finite[:, None], log_density, 0)[..., None]
    values = values - values.mean(1, keepdims=True)
    ridge = _RESOLVED * np.spacing(float(count)) * np.eye(design.shape[-1])
    fitted = np.linalg.solve(design.mT @ design + ridge, design.mT @ values)
    misfit = np.sqrt(np.square(values - design @ fitted).sum((1, 2)) / (count - design.shape[-1] - 1))
    upper = np.zeros(root.shape)
    upper[:, rows, columns] = fitted[:, dimension:, 0]
    precisions, axes = np.linalg.eigh(-(upper + upper.mT))
    good = finite & (misfit < _MISFIT) & (precisions[:, 0] > 0)
    spread = axes / np.sqrt(np.where(good[:, None], precisions, 1))[:, None]
    return centre + (root @ spread @ spread.mT @ fitted[:, :dimension])[..., 0], root @ spread, good


def neighbourhood(dimension: int) -> int:
    return 2 + 2 * dimension


def nearest(points: np.ndarray, centres: np.ndarray, count: int) -> np.ndarray:
    """[problem, centre, count]: the points nearest to each of some among them."""
    own = np.take_along_axis(points, centres[..., None], 1)
    distances = np.square(points).sum(-1)[:, None] - 2 * own @ points.mT
    return distances.argpartition(count, axis=-1)[..., :count]


def hidden_peak(points: np.ndarray, log_ratios: np.ndarray, likelihood: np.ndarray) -> np.ndarray:
    """For each problem, a point that is higher than its neighbours, and far higher than most of them; or -1.

    Its mode is narrower than the points there are apart, so their weights say nothing of its mass. The climbs to it
    begin at the heaviest points of flatter targets, in which such a mode shows.
    """
    log_density, problems = likelihood - np.square(points).sum(-1) / 2, np.arange(len(points))[:, None]
    tops = np.stack([(log_ratios + power * likelihood).argmax(1) for power in 4.0 ** -np.arange(1, 7)], 1)
    for _ in range(3):
        near = nearest(points, tops, neighbourhood(points.shape[-1]))
        heights = log_density[problems[..., None], near]
        before, tops = tops, np.take_along_axis(near, heights.argmax(-1)[..., None], -1)[..., 0]
    with np.errstate(invalid="ignore"):
        fall = heights.max(-1) - np.median(heights, -1)
        # Its summit may lie twice as far above the point as the neighbours lie below.
        summit = heights.max(-1) + 2 * fall - log_density.max(1, keepdims=True)
    hidden = (tops == before) & (fall > points.shape[-1] / 3) & (summit > -_NEGLIGIBLE)
    best = np.where(hidden, heights.max(-1), -np.inf).argmax(1)
    return np.where(hidden.any(1), tops[problems[:, 0], best], -1)
