"""Ready-made models. Each is a NumPyro model: some priors, and one observed site."""

from seqppl.zoo.ar import AR
from seqppl.zoo.base import Model
from seqppl.zoo.hmm import HMM
from seqppl.zoo.lds import LDS
from seqppl.zoo.markov import Markov
from seqppl.zoo.neural_sequence import NeuralSequence
from seqppl.zoo.stochastic_volatility import StochasticVolatility
from seqppl.zoo.structural import Structural
from seqppl.zoo.switching_ar import SwitchingAR
from seqppl.zoo.var import VAR

__all__ = [
    "AR",
    "HMM",
    "LDS",
    "VAR",
    "Markov",
    "Model",
    "NeuralSequence",
    "StochasticVolatility",
    "Structural",
    "SwitchingAR",
]
