"""Sequences in which a causal network gives the law of each value from those before it."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from seqppl.distributions.base import Parameters, SequenceDistribution, TimeVarying
from seqppl.kernels import neural, windows
from seqppl.kernels.neural import Body, Network, Steps

_WEIGHTS = ("embedding", "weights", "readout", "bias")


class NeuralAutoregressive(SequenceDistribution):
    """outputs[t] = readout @ body(embedded y[:t]) + bias, which set the law of y[t].

    A network cannot sum over a missing value. So a gap ends its memory: the first value after one is taken as
    given, and the network starts afresh from there. Values drawn in a gap depend on the earlier ones only.

    A subclass says how a value enters the network, and what law the outputs stand for.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import Body, NeuralCategorical
        >>> body = Body("rnn", width=2)
        >>> weights = np.zeros((2, 2)), np.zeros(body.size), np.zeros((2, 2)), np.zeros(2)
        >>> np.isnan(NeuralCategorical(body, *weights, length=4).one_step([0, np.nan, 1, 1])).tolist()
        [False, True, True, False]
    """

    pytree_aux_fields = ("body",)
    refusals: ClassVar = {
        "leave_one_out": "LOO is not available for a neural sequence model, in which each value bears on all later "
        "ones. Score it on later data, with seqppl.compare(fits, data=...) or seqppl.backtest."
    } | dict.fromkeys(
        ("filter", "smooth", "viterbi", "sample_states", "last_state"),
        "A neural sequence model has no hidden states to infer: its memory is a function of the data. "
        "Use forecast, log_score or residuals.",
    )

    def __init__(
        self, body: Body, parameters: Parameters, *, length: int, starts: Any, validate_args: bool | None
    ) -> None:
        if not isinstance(body, Body):
            raise TypeError(f"The first argument is the network's shape, as in Body('gru', width=8); got {body!r}.")
        if any(isinstance(value, TimeVarying) for value in parameters.values()):
            raise ValueError("The parameters of a neural sequence model cannot be TimeVarying.")
        for name, size in (("weights", body.size), ("embedding", body.width)):
            if (shape := np.shape(parameters[name]))[-1:] != (size,):
                raise ValueError(f"For {body}, the last axis of {name} must have size {size}; got shape {shape}.")
        self.body = body
        super().__init__(parameters, length=length, starts=starts, validate_args=validate_args)

    # What a subclass supplies. Each works on any leading axes.

    def _embedded(self, parameters: Parameters, past: Array) -> Array:
        raise NotImplementedError

    def _law(self, parameters: Parameters, outputs: Array, past: Array, opening: Array) -> Array:
        """The numbers that describe a value's law, on the last axis."""
        raise NotImplementedError

    def _log_density(self, law: Array, value: Array) -> Array:
        raise NotImplementedError

    def _draw(self, key: Array, law: Array) -> Array:
        raise NotImplementedError

    def _normal_scores(self, law: Array, value: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def _network(self, parameters: Parameters) -> Network:
        dtype = jnp.result_type(*(parameters[name] for name in _WEIGHTS))
        layers = self.body.build(parameters["weights"].astype(dtype))

        def advance(memory: Any, past: Array, position: Array) -> tuple[Any, Array]:
            x, depth, later = self._embedded(parameters, past).astype(dtype), (position - 1).clip(0), []
            for layer, own in zip(layers, memory, strict=True):
                own, x = layer(own, x, depth)
                later.append(own)
            outputs = x @ parameters["readout"].T + parameters["bias"]
            return later, self._law(parameters, outputs, past, position == 0)

        return Network([layer.blank(jnp.zeros(self.body.width, dtype)) for layer in layers], advance, self._draw)

    def _terms(self, law: Array, value: Array) -> Array:
        return self._log_density(law, jnp.nan_to_num(value))

    def _where_scored(self, function: Any, y: Any, otherwise: float) -> Any:
        """`function(law, value)` at the steps that are neither missing nor taken as given."""

        def single(parameters: Parameters, y: Array) -> Array:
            steps = neural.steps_of(y, parameters["starts"])
            scored = ~jnp.isnan(y) & ((steps.position > 0) | (windows.positions(parameters["starts"], len(y)) == 0))
            results = neural.map_outputs(self._network(parameters), steps, function)
            return jnp.where(scored, results.T, otherwise).T

        return self._map(single, (self._values(y), 1))

    def log_prob(self, value: Any) -> Array:
        return self._where_scored(self._terms, value, 0.0).sum(-1)

    def one_step(self, y: Any) -> Array:
        return self._where_scored(self._terms, y, jnp.nan)

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        """Normal scores of P(Y[t] < y[t] | y[:t]) and P(Y[t] <= y[t] | y[:t])."""
        bounds = self._where_scored(lambda law, value: jnp.stack(self._normal_scores(law, value), -1), y, jnp.nan)
        return bounds[..., 0], bounds[..., 1]

    def impute(self, key: Array, y: Any) -> Array:
        def single(parameters: Parameters, y: Array, key: Array) -> Array:
            rows = jnp.flatnonzero(jnp.isnan(y), size=len(y), fill_value=len(y))
            drawn = neural.simulate(self._network(parameters), key, y, parameters["starts"], rows, 1, _drawn)
            return y.at[rows].set(drawn.ravel(), mode="drop")

        return self._map(single, (self._values(y), 1), key=key)

    def continuation(self, y: Any, rows: Any) -> "Continuation":
        """The law of these rows, each given the values observed before it."""
        return Continuation(self, self._values(y), jnp.asarray(rows))

    # For training on windows of the data. These compute in the precision of the weights.

    def network(self) -> Network:
        if self.batch_shape:
            raise ValueError(f"This needs a single network, but the parameters have batch shape {self.batch_shape}.")
        return self._network({name: jnp.asarray(getattr(self, name)) for name in self.axes})

    def steps(self, y: Any) -> Steps:
        return neural.steps_of(self._values(y), self.starts)

    def resume(self, memory: Any, steps: Steps) -> tuple[Any, Array]:
        """The memory after these observed steps, and the log density of each."""
        memory, law = self.network().advance(memory, steps.past, steps.position)
        return memory, self._terms(law, steps.value)


def _drawn(law: Array, drawn: Array, observed: Array) -> Array:
    return drawn


@dataclass(frozen=True)
class Continuation:
    """Answers from paths simulated through the gap before each row. Where there is no gap, averages are exact."""

    sequence: NeuralAutoregressive
    y: Array
    rows: Array

    def _simulate(self, key: Array, shape: tuple[int, ...], record: Any) -> Array:
        network, starts = self.sequence.network(), self.sequence.starts
        return neural.simulate(network, key, self.y, starts, self.rows, math.prod(shape), record)

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        """[*shape, row]"""
        paths = self._simulate(key, shape, _drawn).swapaxes(1, 2).reshape(-1, len(self.rows))
        return paths[: math.prod(shape)].reshape(*shape, -1)

    def probs(self, key: Array, shape: tuple[int, ...]) -> Array:
        """[row, symbol], for a sequence of symbols."""
        return self._simulate(key, shape, lambda law, *_: jnp.exp(law).mean(0)).mean(0)

    def log_score(self, key: Array, shape: tuple[int, ...]) -> Array:
        """[row]: the log density of the value that is observed there."""

        def record(law: Array, drawn: Array, observed: Array) -> Array:
            terms = self.sequence._terms(law, jnp.broadcast_to(observed, drawn.shape))
            return jnp.where(jnp.isnan(observed), jnp.nan, logsumexp(terms) - math.log(len(terms)))

        batches = self._simulate(key, shape, record)
        return logsumexp(batches, 0) - math.log(len(batches))
