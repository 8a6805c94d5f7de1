"""A network's next symbol, and a network's next real value."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from seqppl.distributions.base import Parameters
from seqppl.distributions.emission import symbol_scores
from seqppl.distributions.neural import NeuralAutoregressive
from seqppl.kernels.autodiff import safe_log
from seqppl.kernels.neural import Body

_NETWORK = dict.fromkeys(("embedding", "weights", "readout", "bias"), constraints.real)
# Inputs level off at this many standard deviations, so that neither an outlier nor a simulation can run away.
_MAX_INPUT = 4.0


class NeuralCategorical(NeuralAutoregressive):
    """y[0] ~ initial;  y[t] ~ softmax(readout @ body(embedding[y[:t]]) + bias), on the symbols 0 to K-1.

    Args:
        body: the shape of the network, whose width is W.
        embedding: (K, W).
        weights: (body.size,).
        readout: (K, W).
        bias: (K,).
        initial: (K,), the probabilities of the first symbol; equal by default.
        length: the number of time steps.
        starts: see `SequenceDistribution`.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import Body, NeuralCategorical
        >>> body = Body("rnn", width=2)
        >>> weights = np.zeros((2, 2)), np.zeros(body.size), np.zeros((2, 2)), np.zeros(2)
        >>> round(float(np.exp(NeuralCategorical(body, *weights, length=4).log_prob([0, 1, 1, 0]))), 4)
        0.0625
    """

    arg_constraints: ClassVar = _NETWORK | {"initial": constraints.simplex}
    axes: ClassVar = {"embedding": "KW", "weights": "P", "readout": "KW", "bias": "K", "initial": "K"}
    bias: Array

    def __init__(
        self,
        body: Body,
        embedding: Any,
        weights: Any,
        readout: Any,
        bias: Any,
        *,
        length: int,
        initial: Any = None,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if initial is None:
            initial = np.ones(np.shape(bias)[-1:]) / math.prod(np.shape(bias)[-1:])
        parameters = dict(zip(self.axes, (embedding, weights, readout, bias, initial), strict=True))
        super().__init__(body, parameters, length=length, starts=starts, validate_args=validate_args)

    def value_support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.bias.shape[-1] - 1)

    def _codes(self, values: Array) -> Array:
        return jnp.nan_to_num(values).clip(0, self.bias.shape[-1] - 1).astype(int)

    def _embedded(self, parameters: Parameters, past: Array) -> Array:
        return parameters["embedding"][self._codes(past[..., 0])]

    def _law(self, parameters: Parameters, outputs: Array, past: Array, opening: Array) -> Array:
        initial = safe_log(parameters["initial"]).astype(outputs.dtype)
        return jnp.where(opening[..., None], initial, jax.nn.log_softmax(outputs))

    def _log_density(self, law: Array, value: Array) -> Array:
        terms = jnp.take_along_axis(law, self._codes(value)[..., None], -1)[..., 0]
        return jnp.where(self.value_support()(value), terms, -jnp.inf)

    def _draw(self, key: Array, law: Array) -> Array:
        # One uniform number a draw, where jax.random.categorical takes one for each symbol.
        below = jnp.exp(law).cumsum(-1)
        share = 1 - jax.random.uniform(key, (*law.shape[:-1], 1), law.dtype)
        return (below < share * below[..., -1:]).sum(-1)

    def _normal_scores(self, law: Array, value: Array) -> tuple[Array, Array]:
        return symbol_scores(jnp.exp(law), value)


class NeuralGaussian(NeuralAutoregressive):
    """An autoregression of order 1, whose mean and standard deviation a network corrects at each step.

    With u = (y - centre) / unit, and (a, b) the network's outputs:
    u[t] ~ Normal(persistence u[t-1] + noise a, noise exp(b)).

    The network reads three inputs a step: 1, u[t-1], and (u[t-1] - persistence u[t-2]) / noise, or 0 if there is
    no u[t-2]. The last two pass through 4 tanh(. / 4).

    Args:
        body: the shape of the network, whose width is W.
        embedding: (3, W).
        weights: (body.size,).
        readout: (2, W).
        bias: (2,).
        initial_mean, initial_sd: of u[0].
        length: the number of time steps.
        starts: see `SequenceDistribution`.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import Body, NeuralGaussian
        >>> body = Body("rnn", width=2)
        >>> weights = np.zeros((3, 2)), np.zeros(body.size), np.zeros((2, 2)), np.zeros(2)
        >>> round(float(NeuralGaussian(body, *weights, length=2, persistence=0.5).one_step([2.0, 1.0])[1]), 3)
        -0.919
    """

    arg_constraints: ClassVar = (
        _NETWORK
        | dict.fromkeys(("centre", "persistence", "initial_mean"), constraints.real)
        | dict.fromkeys(("unit", "noise", "initial_sd"), constraints.positive)
    )
    axes: ClassVar = {"embedding": "IW", "weights": "P", "readout": "OW", "bias": "O"}

    def __init__(
        self,
        body: Body,
        embedding: Any,
        weights: Any,
        readout: Any,
        bias: Any,
        *,
        length: int,
        centre: Any = 0.0,
        unit: Any = 1.0,
        persistence: Any = 0.0,
        noise: Any = 1.0,
        initial_mean: Any = 0.0,
        initial_sd: Any = 1.0,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if np.shape(embedding)[-2:-1] != (3,) or np.shape(readout)[-2:-1] != (2,):
            raise ValueError(
                f"embedding needs 3 rows and readout 2, but their shapes are {np.shape(embedding)} and "
                f"{np.shape(readout)}."
            )
        values = (embedding, weights, readout, bias, centre, persistence, initial_mean, unit, noise, initial_sd)
        parameters = dict(zip(self.arg_constraints, values, strict=True))
        super().__init__(body, parameters, length=length, starts=starts, validate_args=validate_args)

    def _standardised(self, parameters: Parameters, y: Array) -> Array:
        return (jnp.where(jnp.isnan(y), parameters["centre"], y) - parameters["centre"]) / parameters["unit"]

    def _embedded(self, parameters: Parameters, past: Array) -> Array:
        last, before = jnp.moveaxis(self._standardised(parameters, past), -1, 0)
        change = jnp.where(jnp.isnan(past[..., 1]), 0, last - parameters["persistence"] * before) / parameters["noise"]
        inputs = _MAX_INPUT * jnp.tanh(jnp.stack([last, change], -1) / _MAX_INPUT)
        embedding = parameters["embedding"]
        return embedding[0] + inputs.astype(embedding.dtype) @ embedding[1:]

    def _law(self, parameters: Parameters, outputs: Array, past: Array, opening: Array) -> Array:
        last, noise = self._standardised(parameters, past[..., 0]), parameters["noise"]
        mean = jnp.where(
            opening, parameters["initial_mean"], parameters["persistence"] * last + noise * outputs[..., 0]
        )
        sd = jnp.where(opening, parameters["initial_sd"], noise * jnp.exp(outputs[..., 1]))
        return jnp.stack([parameters["centre"] + parameters["unit"] * mean, parameters["unit"] * sd], -1)

    def _log_density(self, law: Array, value: Array) -> Array:
        return -(((value - law[..., 0]) / law[..., 1]) ** 2 + math.log(2 * math.pi)) / 2 - jnp.log(law[..., 1])

    def _draw(self, key: Array, law: Array) -> Array:
        return law[..., 0] + law[..., 1] * jax.random.normal(key, law.shape[:-1], law.dtype)

    def _normal_scores(self, law: Array, value: Array) -> tuple[Array, Array]:
        score = (value - law[..., 0]) / law[..., 1]
        return score, score
