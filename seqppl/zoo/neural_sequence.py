"""The next symbol or value, from a causal neural network."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from seqppl.distributions import NeuralCategorical, NeuralGaussian
from seqppl.zoo.base import Dims
from seqppl.zoo.estimation.neural import NeuralEstimation


@dataclass(eq=False, repr=False)
class NeuralSequence(NeuralEstimation):
    """A neural autoregressive model. On symbols it is a neural language model.

        h[t] = body(embedding of y[:t])
        y[t] ~ Categorical(softmax(readout h[t] + bias))

    For real values, the two outputs correct the mean and the log standard deviation of an AR(1). The default method is
    Adam on the log posterior, with truncated backpropagation through time and early stopping.

    Args:
        body: "rnn", "gru", "convolution", "transformer" or "state_space".
        width: the number of units in each layer.
        layers: by default 1 recurrent layer, 4 convolutions, or 2 of the other kinds.
        context: how many steps each layer of a Transformer attends to; 32 by default.
        emission: "categorical" for symbols or "gaussian" for real values. By default, text and whole numbers that
            repeat often are symbols.
        states: the alphabet, if it should be other than the sorted symbols of the data.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> data = seqppl.datasets.load("sunspots")
        >>> fit = seqppl.fit(zoo.NeuralSequence("rnn", width=4), data, max_iterations=20, progress=False)
        >>> fit.method, fit.params["readout"].shape
        ('adam', (2, 4))
    """

    body: str = "gru"
    _: KW_ONLY
    width: int = 32
    layers: int | None = None
    context: int | None = None
    emission: str | None = None
    states: Sequence[Any] | None = None

    def generate(self, y: Any) -> Any:
        body, shapes = self.network(), self.shapes(self.alphabet_size)
        scales = {name: value for name, value in self.scales.items() if name not in ("effects", "frequency")}
        priors = {
            "embedding": dist.Normal(0, 1),
            "weights": dist.Normal(0, np.where(body.fan_in, 2.0 / np.sqrt(body.fan_in.clip(1)), 1)),
            "readout": dist.Normal(0, 2.0 / math.sqrt(self.width)),
            "bias": dist.Normal(jnp.log(self.scales.get("frequency", 1.0)), 1),
        }
        parameters = [self.parameter(name, prior.expand(shapes[name])) for name, prior in priors.items()]
        family: Any = NeuralCategorical if self.alphabet_size else NeuralGaussian
        return numpyro.sample("y", family(body, *parameters, length=len(y), **scales), obs=y)

    def parameter_dims(self) -> Dims:
        return {
            "embedding": ("input", "unit"),
            "weights": ("weight",),
            "readout": ("output", "unit"),
            "bias": ("output",),
        }
