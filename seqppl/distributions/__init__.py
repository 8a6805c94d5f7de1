"""NumPyro distributions over whole sequences, with the latent path summed or integrated out."""

from seqppl.distributions.autoregressive import Autoregressive
from seqppl.distributions.base import Path, SequenceDistribution, TimeVarying
from seqppl.distributions.discrete_latent import DiscreteLatent, StateProbabilities, stationary
from seqppl.distributions.gaussian_latent import GaussianLatent, StateMoments
from seqppl.distributions.hidden_markov import HiddenMarkov
from seqppl.distributions.linear_gaussian import DiffuseLinearGaussian, LinearGaussian
from seqppl.distributions.markov_chain import MarkovChain

__all__ = [
    "Autoregressive",
    "DiffuseLinearGaussian",
    "DiscreteLatent",
    "GaussianLatent",
    "HiddenMarkov",
    "LinearGaussian",
    "MarkovChain",
    "Path",
    "SequenceDistribution",
    "StateMoments",
    "StateProbabilities",
    "TimeVarying",
    "stationary",
]
