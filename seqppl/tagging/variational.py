"""A Gaussian approximation by stochastic gradients, on the host, where the features can stay sparse.

It works in coordinates u that `Metric` whitens, with q(u) = Normal(mean, root root'). Draws come in antithetic pairs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from seqppl.infer.optimise.modes import Metric

Density = Callable[[np.ndarray], tuple[float, np.ndarray]]

_ROUND = 25
# Each rate is kept until the ELBO stops rising by more than its own noise.
_LEARNING_RATES = (0.1, 0.03, 0.01)


class Guide(NamedTuple):
    metric: Metric
    mean: np.ndarray
    log_scale: np.ndarray
    lower: np.ndarray  # below the diagonal of the root, or empty for a diagonal guide

    def pair(self, noise: np.ndarray) -> list[np.ndarray]:
        # Divided so that a step of Adam moves a whole row about as far as it moves the diagonal.
        mixed = noise @ self.lower.T / np.sqrt(len(self.mean)) if self.lower.size else 0
        offset = noise * np.exp(self.log_scale) + mixed
        return [self.metric.position(self.mean + offset), self.metric.position(self.mean - offset)]


def _elbo_and_gradient(density: Density, guide: Guide, noise: np.ndarray) -> tuple[float, list[np.ndarray]]:
    """One pair's estimate, up to a constant. Its noise vanishes where the guide is the posterior."""
    factor, scale = guide.metric.factor, np.exp(guide.log_scale)
    (up, up_gradient), (down, down_gradient) = map(density, guide.pair(noise))
    even, odd = (
        (gradient @ factor if factor.ndim == 2 else gradient * factor) / 2
        for gradient in (up_gradient + down_gradient, up_gradient - down_gradient)
    )
    lower = guide.lower
    if lower.size:
        odd += np.linalg.solve((np.diag(scale) + lower / np.sqrt(len(noise))).T, noise)
        lower = np.tril(np.outer(odd, noise), -1)
    else:
        odd += noise / scale
    return (up + down + noise @ noise) / 2 + guide.log_scale.sum(), [even, odd * noise * scale, lower]


def approximate(
    density: Density, metric: Metric, rng: np.random.Generator, *, full: bool, max_iterations: int, bar: Any
) -> tuple[Guide, np.ndarray, bool]:
    """The guide, the ELBO in each round, and whether that had stopped rising."""
    size = len(metric.centre)
    guide = Guide(metric, np.zeros(size), np.full(size, -0.2), np.zeros((size, size) if full else 0))
    first, second = ([np.zeros_like(part) for part in guide[1:]] for _ in range(2))
    rates, rounds_at_rate, steps = list(_LEARNING_RATES), 0, 0
    elbo: list[list[float]] = []
    while rates and steps < max_iterations:
        elbo.append([])
        for _ in range(_ROUND * (4 if metric.factor.ndim == 2 else 1)):
            value, gradients = _elbo_and_gradient(density, guide, rng.standard_normal(size))
            steps += 1
            # Adam, in place.
            rate = rates[0] * np.sqrt(1 - 0.99**steps) / (1 - 0.8**steps)
            for part, gradient, mean, square in zip(guide[1:], gradients, first, second, strict=True):
                mean += 0.2 * (gradient - mean)
                square += 0.01 * (gradient * gradient - square)
                part += rate * mean / (np.sqrt(square) + 1e-3)
            elbo[-1].append(value)
            bar.update()
        rounds_at_rate += 1
        if rounds_at_rate >= 2:
            gains = np.subtract(elbo[-1], elbo[-2])
            if gains.mean() < gains.std() / np.sqrt(len(gains)):
                rates, rounds_at_rate = rates[1:], 0
    return guide, np.mean(elbo, 1) + metric.log_volume + size * np.log(2 * np.pi) / 2, not rates


def draw(guide: Guide, rng: np.random.Generator, count: int) -> np.ndarray:
    points = np.empty((count, len(guide.mean)))
    for row in range(0, count, 2):
        points[row : row + 2] = guide.pair(rng.standard_normal(len(guide.mean)))[: count - row]
    return points


def log_weights(density: Density, guide: Guide, rng: np.random.Generator, count: int) -> np.ndarray:
    """Of fresh draws against the posterior, up to a constant."""
    noises = (rng.standard_normal(len(guide.mean)) for _ in range(count))
    return np.array([density(guide.pair(noise)[0])[0] + noise @ noise / 2 for noise in noises])
