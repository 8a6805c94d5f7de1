import jax
import numpy as np
import numpyro.distributions as dist
import pytest

from seqppl.distributions import (
    Autoregressive,
    HiddenMarkov,
    LinearGaussian,
    MarkovChain,
    TimeVarying,
    stationary,
)

pytestmark = pytest.mark.usefixtures("float64")

KEY = jax.random.key(0)
HALF, EYE, ZEROS = np.full(2, 0.5), np.eye(2), np.zeros(3)


def chain(initial=HALF, transition=EYE, length=3, **options):
    return MarkovChain(initial, transition, length=length, **options)


def hidden(emission):
    return HiddenMarkov(HALF, EYE, emission, length=3)


def linear(**changes):
    matrices = dict.fromkeys(["initial_cov", "transition", "transition_cov", "observation", "observation_cov"], EYE)
    return LinearGaussian(HALF, **matrices | changes, length=3)


def explosive():
    return Autoregressive([1.5], 0, 1, length=3)


MISTAKES = {
    r"transition\[1\] sums to 0.9. Each row": lambda: chain(transition=[[0.5, 0.5], [0.5, 0.4]]),
    r"transition\[0\] sums to 2": lambda: jax.jit(lambda p: chain(p, np.ones((2, 2))).length)(HALF),
    r"initial\[0\] is -0.5": lambda: chain([-0.5, 1.5]),
    r"initial\[1\] is nan": lambda: chain([1, np.nan]),
    r"while initial makes H = 3": lambda: chain(np.ones(3) / 3),
    r"while length makes T = 3": lambda: chain(transition=TimeVarying(np.stack([EYE] * 2))),
    r"transition must have shape \(T, H, K\)": lambda: chain(transition=TimeVarying(EYE)),
    r"\(K\^order, K\)": lambda: chain(order=2),
    r"length must be": lambda: chain(length=0),
    r"starts needs one entry": lambda: chain(starts=[True, False]),
    r"values of shape \(3,\)": lambda: chain().log_prob(np.zeros(4)),
    r"values of shape \(3, 2\)": lambda: linear().log_prob(ZEROS),
    r"no single future": lambda: chain(starts=[True, False, True]).forecast(KEY, ZEROS, 1),
    r"known for 3 steps only": lambda: chain(transition=TimeVarying(np.stack([EYE] * 3))).predict(ZEROS, 1),
    r"steps must be": lambda: chain().forecast(KEY, ZEROS, -1),
    r"time step 2 of sequence 1 ": lambda: chain().smooth([[0, 0, 0], [0, 0, 1]]),
    r"must end in \(2,\)": lambda: hidden(dist.Normal(ZEROS, 1)),
    r"to_event\(1\)": lambda: hidden(dist.Normal(np.zeros((2, 3)), 1)),
    r"partly missing": lambda: hidden(dist.Dirichlet(EYE + 1)).log_prob([[0.5, np.nan], HALF, HALF]),
    r"noise_sd is 0": lambda: Autoregressive([0.5], 0, 0, length=3),
    r"noise_sd is inf": lambda: Autoregressive([0.5], 0, np.inf, length=3),
    r"coefficients must have shape \(p\)": lambda: Autoregressive(0.5, 0, 1, length=3),
    r"start must be": lambda: Autoregressive([0.5], 0, 1, length=3, start="diffuse"),
    r"not stationary": lambda: explosive().sample(KEY),
    r"time step 0 ": lambda: explosive().forecast(KEY, ZEROS, 1),
    r"transition_cov is not symmetric": lambda: linear(transition_cov=[[1, 0], [0.5, 1]]),
    r"initial_cov is not positive": lambda: linear(initial_cov=1e-20 * np.array([[1, 2], [2, 1]])),
    r"observation_cov is not positive": lambda: linear(observation_cov=1e-20 * np.array([[0, 1], [1, 1]])),
    r"observation must have shape \(E, D\)": lambda: linear(observation=np.ones((2, 3))),
    r"must be a square matrix": lambda: stationary(np.ones((2, 3)) / 3),
    r"no unique stationary": lambda: stationary(EYE),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()


def test_an_emission_must_be_a_distribution():
    with pytest.raises(TypeError, match="NumPyro distribution"):
        hidden(EYE)


def test_validation_can_be_turned_off():
    assert chain([0.5, 0.4], validate_args=False).initial.sum() < 1
