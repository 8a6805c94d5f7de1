"""One step along a Hamiltonian path, with a unit mass matrix, cut finer wherever the posterior is too narrow for it.

The cutting follows the within-orbit adaptation of Bou-Rabee, Carpenter, Kleppe and Liu (2025). It lets one step size
serve both the mouth and the neck of a funnel.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

MAX_HALVINGS = 4
# A step that changes the energy by more than this is taken again in halves.
TOLERANCE = 2.0

PotentialAndGrad = Callable[[Array], tuple[Array, Array]]


class Point(NamedTuple):
    position: Array
    momentum: Array
    potential: Array
    gradient: Array

    @property
    def energy(self) -> Array:
        return self.potential + (self.momentum**2).sum() / 2


class Step(NamedTuple):
    end: Point
    gradients: Array  # how many it took
    reversible: Array  # whether the step back from its end would be cut alike. If not, it may not be used


def either(condition: Array, first: Any, second: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def _integrate(potential_and_grad: PotentialAndGrad, start: Point, time: Array, parts: Array, tree: Array) -> Point:
    """By leapfrog in a tree. Else along the exact orbits of a standard normal, kicked by the rest of the potential."""
    # In a batch, a chain that has no parts left runs on with the rest, and must not hand the model a NaN.
    size, stiffness = time / jnp.maximum(parts, 1), jnp.where(tree, 0.0, 1.0)
    cos, sin = either(tree, (1.0, size), (jnp.cos(size), jnp.sin(size)))
    kick = size / 2

    def part(_: Array, point: Point) -> Point:
        momentum = point.momentum - kick * (point.gradient - stiffness * point.position)
        position, momentum = cos * point.position + sin * momentum, cos * momentum - stiffness * sin * point.position
        potential, gradient = potential_and_grad(position)
        return Point(position, momentum - kick * (gradient - stiffness * position), potential, gradient)

    return lax.fori_loop(0, parts, part, start)


def step(potential_and_grad: PotentialAndGrad, start: Point, time: Array, tree: Array) -> Step:
    """The step in 1, 2, 4, ... parts until it is accurate, and then the check that no coarser one leads back.

    Both share one loop, so that the model is compiled once.
    """

    def attempt(carry: tuple[Step, Array, Array]) -> tuple[Step, Array, Array]:
        found, parts, back = carry
        origin = either(back, found.end, start)
        end = _integrate(potential_and_grad, origin, jnp.where(back, -time, time), parts, tree)
        suffices = (abs(end.energy - origin.energy) <= TOLERANCE) | (parts == 2**MAX_HALVINGS)
        found = Step(either(back, found.end, end), found.gradients + parts, ~(back & suffices))
        return found, jnp.where(back | suffices, parts >> 1, parts << 1), back | suffices

    first = Step(start, jnp.array(0), jnp.array(True)), jnp.array(1), jnp.array(False)
    return lax.while_loop(lambda carry: (carry[1] > 0) & carry[0].reversible, attempt, first)[0]
