"""Independence Metropolis, for a density that is dear and very close to its approximation.

A jump proposes a fresh point from a multivariate t in the sampler's coordinates. It needs one value of the density and
no gradient, and the proposals of a block do not depend on one another.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import Array
from scipy.special import chdtri

from seqppl.density.target import Target
from seqppl.infer.mcmc.trajectory import Noise
from seqppl.infer.mcmc.transport import Transport
from seqppl.runtime.compiling import compiled, map_first


@compiled
def potentials(target: Target, transport: Transport, points: Array, count: Array, at_once: int) -> Any:
    return map_first(partial(transport.potential, target), points, count, (), at_once)


def jump(
    potentials_at: Callable[[np.ndarray], Any], u: np.ndarray, potential: float, noise: Noise, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """After each of `count` jumps from u: the point, its potential, and the chance that the jump had."""
    # Fewer degrees of freedom would waste proposals at radii that hold no mass.
    degrees, proposals = 4 * len(u) + 8, noise.momentum.copy()
    proposals[:count] *= np.sqrt(degrees / chdtri(degrees, noise.pick[:count]))
    points = np.vstack([u, proposals[:count]])
    found = np.append(potential, np.asarray(potentials_at(proposals))[:count])
    log_weights = (degrees + len(u)) / 2 * np.log1p((points**2).sum(1) / degrees) - found
    log_weights[~np.isfinite(log_weights)] = -np.inf
    places, chances = [0], []
    for row in range(count):
        chances.append(np.exp(min(log_weights[row + 1] - log_weights[places[-1]], 0)))
        places.append(row + 1 if noise.switch[row, 0] < chances[-1] else places[-1])
    return points[places[1:]], found[places[1:]], np.array(chances)
