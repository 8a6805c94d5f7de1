"""A robot finds its place in a corridor.

It has a map, knows roughly how far each move takes it, and has one unreliable sensor that says "door" or
"wall". It does not know where it began. After one door it could be at any of them, so its belief has
several peaks, which no Kalman filter can hold. A cloud of particles can: each is one guess at the position,
and guesses die out as the pattern of doors contradicts them.

    python models/corridor_robot.py --out robot.png
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from matplotlib.figure import Figure

from seqppl.distributions.state_space import StateSpace
from seqppl.kernels.particle import Cloud

# Distances are in metres.
CORRIDOR_LENGTH = 40.0
DOORS = np.array([5.0, 9.0, 17.0, 21.0, 24.5, 33.0])
DOOR_WIDTH = 1.6
SLIP_SD = 0.06
SENSOR_ACCURACY = 0.95

BLUE, VERMILION, GREY = "#0072B2", "#D55E00", "#DDDDDD"


def chance_of_seeing_door(position: Array) -> Array:
    at_door = (abs(position - DOORS) < DOOR_WIDTH / 2).any()
    return jnp.where(at_door, SENSOR_ACCURACY, 1 - SENSOR_ACCURACY)


def story(moves: np.ndarray, readings: np.ndarray | None = None) -> None:
    """How the readings come about, in plain NumPyro. `moves[t]` is the distance driven just before step t."""
    position = numpyro.sample("position_0", dist.Uniform(0, CORRIDOR_LENGTH))
    for t, move in enumerate(moves):
        if t > 0:
            position = numpyro.sample(f"position_{t}", dist.Normal(position + move, SLIP_SD))
        sensor = dist.Bernoulli(chance_of_seeing_door(position))
        numpyro.sample(f"reading_{t}", sensor, obs=None if readings is None else readings[t])


def state_space(moves: np.ndarray, particles: int = 2000) -> StateSpace:
    """The same three laws, as one distribution over all the readings."""
    return StateSpace(
        initial=dist.Uniform(0, CORRIDOR_LENGTH),
        transition=lambda position, move: dist.Normal(position + move, SLIP_SD),
        emission=lambda position, move: dist.Bernoulli(chance_of_seeing_door(position)),
        covariates=moves,
        length=len(moves),
        particles=particles,
    )


def drive(key: Array, moves: np.ndarray, start: float) -> tuple[np.ndarray, np.ndarray]:
    """Run the story once from a chosen start, for the true positions and the readings."""
    started = numpyro.handlers.condition(story, {"position_0": jnp.array(start)})
    sites = numpyro.handlers.trace(numpyro.handlers.seed(started, key)).get_trace(moves)
    positions, readings = (
        np.array([sites[f"{name}_{t}"]["value"] for t in range(len(moves))]) for name in ("position", "reading")
    )
    return positions, readings


def picture(clouds: Cloud, positions: np.ndarray, readings: np.ndarray, steps: list[int]) -> Figure:
    figure, panels = plt.subplots(len(steps), sharex=True, figsize=(8, 1.2 * len(steps) + 1), layout="constrained")
    edges = np.linspace(0, CORRIDOR_LENGTH, 161)
    for panel, t in zip(panels, steps, strict=True):
        for door in DOORS:
            doorway = panel.axvspan(door - DOOR_WIDTH / 2, door + DOOR_WIDTH / 2, color=GREY, linewidth=0)
        particles, weights = np.asarray(clouds.particles[t]), np.exp(clouds.log_weights[t])
        belief = panel.stairs(np.histogram(particles, edges, weights=weights)[0], edges, fill=True, color=BLUE)
        truth = panel.axvline(positions[t], color=VERMILION, linestyle="--")
        near = weights[abs(particles - positions[t]) < 1].sum()
        panel.set_title(
            f'Step {t}: the sensor says "{"door" if readings[t] else "wall"}"; '
            f"{near:.0%} of the weight is within 1 m of the robot",
            loc="left",
            fontsize="medium",
        )
        panel.set(xlim=(0, CORRIDOR_LENGTH), yticks=[])
        panel.spines[["left", "right", "top"]].set_visible(False)
    panels[-1].set_xlabel("Position along the corridor (m)")
    labels = ["Particle weight (each row on its own scale)", "True position", "Door"]
    figure.legend([belief, truth, doorway], labels, loc="outside upper center", ncols=3, frameon=False)
    return figure


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="A robot finds its place in a corridor.")
    parser.add_argument("--out", default="corridor_robot.png", help="where to save the picture")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    drive_key, filter_key = jax.random.split(jax.random.key(options.seed))

    moves = np.full(30, 0.5)
    positions, readings = drive(drive_key, moves, start=15.0)
    law = state_space(moves)
    belief = law.filter(filter_key, readings)
    for t in (0, len(moves) - 1):
        print(
            f"Step {t}: the robot is at {positions[t]:.1f} m, and believes "
            f"{belief.mean[t]:.1f} m with a standard deviation of {np.sqrt(belief.cov[t]):.1f} m."
        )
    picture(law.clouds(filter_key, readings), positions, readings, [0, 4, 12, 20, 29]).savefig(options.out, dpi=150)
    print(f"Saved {options.out}")


if __name__ == "__main__":
    main()
