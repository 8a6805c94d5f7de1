"""A linear dynamical system that is known in part keeps the user's basis."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from scipy.linalg import block_diag

import seqppl
from seqppl import zoo

NAN = np.nan
VELOCITY = np.array([[1.0, 1.0], [0.0, 1.0]])
PLANE = block_diag(VELOCITY, VELOCITY)
SPRING = 0.97 * np.array([[0.96, 0.28], [-0.28, 0.96]])
POSITION, POSITIONS = np.eye(1, 2), np.eye(4)[[0, 2]]


def simulate(transition, observation, noise, start, pushes=None, length=120, seed=0):
    rng, states = np.random.default_rng(seed), [np.array(start, float)]
    for t in range(1, length):
        states.append(rng.normal(transition @ states[-1] + (0 if pushes is None else pushes[t]), noise))
    return np.array(states), rng.normal(states @ observation.T, 1)


def fit(model, data, **options):
    sizes = {"chains": 2, "warmup": 300, "draws": 300} if options["method"] == "nuts" else {}
    return seqppl.fit(model, data, progress=False, starts=2, **sizes, **options)


def assert_tracks(result, truth):
    """The states' errors are as large as the fit says, and so are not those of another basis."""
    smoothed = result.smooth()
    errors = (smoothed["mean"].to_numpy() - truth) / smoothed["sd"].to_numpy()
    assert (np.sqrt(np.mean(errors**2, 0)) < 1.6).all()
    assert (smoothed["sd"].mean() < 1).all()


def drawn_system(model, y, fixed):
    with jax.enable_x64(True):
        prepared = model.prepared(y, fixed)
        sites = prepared.as_sites(prepared.guess(prepared.read(y), np.random.default_rng(0)))

        def run():
            trace = handlers.trace(handlers.substitute(prepared, sites)).get_trace(y)
            return {name: trace[name]["value"] for name in prepared.parameter_dims()}

        return jax.device_get(jax.jit(run)())


@pytest.mark.parametrize(
    ("transition", "observation", "known", "level"),
    [
        (VELOCITY, POSITION, ("transition", "observation"), [1, 0]),
        (PLANE, POSITIONS, ("transition",), [1, 0, 1, 0]),
        (SPRING, POSITION, ("transition", "observation"), [1, 0]),
        (SPRING, POSITION, ("observation",), [1, 1]),
        (np.diag([1, 0.5]), np.ones((1, 2)), ("transition",), [1, 0]),
    ],
    ids=["track", "plane", "spring", "observation only", "level and cycle"],
)
def test_new_units_and_a_new_origin_move_only_the_states_that_carry_the_level(transition, observation, known, level):
    y = simulate(transition, observation, 0.3, np.ones(len(level)))[1]
    fixed = {name: value for name, value in (("transition", transition), ("observation", observation)) if name in known}
    plain, moved = (drawn_system(zoo.LDS(len(level)), data, fixed) for data in (y, 1e-3 * y + 5e3))
    shift = 5e3 * np.array(level)
    assert_allclose(plain["observation"], observation)
    assert not moved["observation_offset"].any() and (np.diag(plain["transition_cov"]) > 0).all()
    assert_allclose(moved["initial_mean"] - shift, 1e-3 * plain["initial_mean"], atol=1e-9)
    rest = shift - moved["transition"] @ shift
    assert_allclose(moved["transition_offset"] - rest, 1e-3 * plain["transition_offset"], atol=1e-7)
    assert_allclose(moved["transition_cov"], 1e-6 * plain["transition_cov"], rtol=1e-5)


@pytest.mark.parametrize(
    "method",
    [pytest.param(name, marks=pytest.mark.slow) for name in ("mle", "map")]
    + [pytest.param(name, marks=pytest.mark.study) for name in ("em", "nuts")],
)
def test_a_track_in_the_plane_far_from_zero(method):
    truth, y = simulate(PLANE, POSITIONS, [0.3, 0.1, 0.3, 0.2], [5e6, 30, -2e5, -1])
    result = fit(zoo.LDS(4), y, method=method, fixed={"transition": PLANE, "observation": POSITIONS})
    assert not result.params["transition_offset"].any() and not result.params["observation_offset"].any()
    assert_tracks(result, truth)


@pytest.mark.study
def test_controls_at_zero_do_not_push():
    thrust = 1 + np.random.default_rng(1).normal(size=120)
    truth, y = simulate(VELOCITY, POSITION, [0.3, 0.1], [1e4, 0], np.outer(thrust, [0.5, 1]))
    table = pd.DataFrame({"y": y[:, 0], "thrust": thrust})
    result = fit(zoo.LDS(2, controls="~ thrust"), table, method="map", fixed={"transition": VELOCITY})
    effect = result.params["transition_offset_effect"][:, 0]
    assert_allclose(effect, [0.5, 1], atol=0.2)
    assert_allclose(result.params["transition_offset"], effect * thrust.mean())
    # The error in the position's effect passes into the velocity, so the smoother's sd is too small a yardstick.
    assert (np.abs(result.smooth()["mean"].to_numpy() - truth).mean(0) < [0.6, 0.25]).all()


@pytest.mark.study
@pytest.mark.parametrize(
    ("priors", "fixed"),
    [
        ({"transition": dist.Normal(VELOCITY, 1e-4)}, {"observation": POSITION}),
        ({}, {"transition": [[1, 1], [0, NAN]], "transition_cov": [[0, 0], [0, NAN]]}),
    ],
    ids=["prior", "free entries"],
)
def test_dynamics_that_are_nearly_known(priors, fixed):
    truth, y = simulate(VELOCITY, POSITION, [0, 0.1], [5e6, 1])
    assert_tracks(fit(zoo.LDS(2, priors=priors), y, method="map", fixed=fixed), truth)


@pytest.mark.study
@pytest.mark.parametrize("known", ["transition", "observation"])
def test_a_stable_system_at_a_far_level_with_a_third_sensor(known):
    observation = np.array([[1.0, 0], [0, 1], [2, -1]])
    truth, y = simulate(SPRING, observation, 0.5, [0, 0])
    shift, system = np.array([1e5, 0]), {"transition": SPRING, "observation": observation}
    result = fit(zoo.LDS(2), y + observation @ shift, method="mle", fixed={known: system[known]})
    assert result.problems == []
    # Estimated loadings move the basis a little. Each state must still be nearer the truth than a sensor of it is.
    assert (np.abs(result.smooth()["mean"].to_numpy() - truth - shift).mean(0) < np.sqrt(2 / np.pi)).all()


@pytest.mark.study
@pytest.mark.parametrize(("known", "estimated"), [("transition", "observation"), ("observation", "transition")])
def test_the_matrix_of_three_sensors_is_as_near_the_truth_as_its_standard_errors_say(known, estimated):
    system, scores = {"transition": SPRING, "observation": np.array([[1.0, 0], [0, 1], [2, -1]])}, []
    for seed in range(30):
        y = simulate(SPRING, system["observation"], 0.5, [0, 0], seed=seed)[1] + system["observation"] @ [1e5, 0]
        result = fit(zoo.LDS(2), y, method="mle", fixed={known: system[known]})
        errors = (result.params[estimated] - system[estimated]).ravel()
        # Four entries are free. The first row of an estimated observation matrix pins the basis.
        assert result.problems == [] and not errors[:-4].any()
        scores.append(errors[-4:] / result.summary()["sd"].filter(like=f"{estimated}[").to_numpy())
    # Over 30 series, the root mean square of a standard normal is 1 give or take 0.13.
    assert_allclose(np.sqrt(np.mean(np.square(scores), 0)), 1, atol=0.39)
    assert np.mean(np.abs(scores) < 1.96) > 0.89
