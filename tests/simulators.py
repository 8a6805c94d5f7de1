"""Data from known parameters, in plain NumPy."""

import numpy as np
import pandas as pd

STICKY = np.array([[0.9, 0.1], [0.15, 0.85]])


def chain(rng, length, transition=STICKY):
    path = [rng.integers(len(transition))]
    for _ in range(length - 1):
        path.append(rng.choice(len(transition), p=transition[path[-1]]))
    return np.array(path)


def two_regimes(seed=0, length=150):
    rng = np.random.default_rng(seed)
    states = chain(rng, length)
    return rng.normal(np.array([0.0, 4.0])[states], np.array([1.0, 0.7])[states]), states


def autoregression(rng, length, coefficients=(0.6, -0.3)):
    y = np.zeros(length + 50)
    for t in range(len(coefficients), len(y)):
        y[t] = np.dot(coefficients, y[t - len(coefficients) : t][::-1]) + rng.normal()
    return y[50:]


def local_level(rng, length, level_sd=0.5, observation_sd=1.0):
    return rng.normal(rng.normal(0, level_sd, length).cumsum(), observation_sd)


def rotating(rng, length):
    """Three noisy views of a state that spirals in the plane."""
    x = np.zeros((length, 2))
    for t in range(1, length):
        x[t] = np.array([[0.8, 0.3], [-0.3, 0.8]]) @ x[t - 1] + rng.normal(size=2)
    return x @ np.array([[1.0, 0.0, 0.6], [0.0, 1.0, -0.6]]) + rng.normal(5, 0.6, (length, 3))


def volatile(rng, length):
    return rng.normal(0, np.exp(0.4 * autoregression(rng, length, (0.9,)) / 2))


def tracks(rng, subjects, length, *, effect=(-0.8, 0.6), group_sd=0.5):
    """Steps and turns of animals whose switching depends on the distance to water and on the animal."""
    tables = []
    for subject in range(subjects):
        steps = int(length * rng.uniform(0.7, 1.3))
        water = rng.normal(size=steps)
        log_odds = np.array([-1.5, -1.0]) + rng.normal(0, group_sd, 2) + water[:, None] * np.array(effect)
        states = [rng.integers(2)]
        for t in range(1, steps):
            states.append(states[-1] ^ int(rng.random() < 1 / (1 + np.exp(-log_odds[t, states[-1]]))))
        step = rng.gamma(2.0, np.array([0.15, 1.5])[states]) * (rng.random(steps) > 0.03)
        angle = rng.vonmises(np.array([np.pi, 0.0])[states], np.array([1.0, 2.0])[states])
        columns = {
            "id": f"animal {subject}",
            "t": np.arange(steps),
            "water": water,
            "step": step,
            "angle": angle,
        }
        tables.append(pd.DataFrame(columns | {"truth": states}))
    return pd.concat(tables, ignore_index=True)
