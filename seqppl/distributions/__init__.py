"""NumPyro distributions over whole sequences, with the latent path summed or integrated out."""

from seqppl.distributions.arima import IntegratedARMA
from seqppl.distributions.autoregressive import Autoregressive
from seqppl.distributions.base import Path, SequenceDistribution, StateMoments, StateProbabilities, TimeVarying
from seqppl.distributions.columns import Columns
from seqppl.distributions.continuous_time_chain import ContinuousTimeChain
from seqppl.distributions.continuous_time_hidden import ContinuousTimeHiddenMarkov
from seqppl.distributions.discrete_latent import DiscreteLatent, stationary
from seqppl.distributions.dynamic_glm import DynamicGLM
from seqppl.distributions.gaussian_latent import GaussianLatent
from seqppl.distributions.hidden_markov import HiddenMarkov, LabelledHiddenMarkov
from seqppl.distributions.linear_chain import LinearChain
from seqppl.distributions.linear_gaussian import Diagonal, DiffuseLinearGaussian, LinearGaussian
from seqppl.distributions.linear_sde import OrnsteinUhlenbeckProcess, discretise
from seqppl.distributions.markov_chain import MarkovChain
from seqppl.distributions.neural import Body, NeuralAutoregressive
from seqppl.distributions.neural_families import NeuralCategorical, NeuralGaussian
from seqppl.distributions.rounded import Rounded
from seqppl.distributions.semi_markov import HiddenSemiMarkov
from seqppl.distributions.state_space import StateSpace
from seqppl.distributions.switching import SwitchingAutoregressive
from seqppl.distributions.switching_vector import SwitchingVectorAutoregressive
from seqppl.distributions.validation import UnsupportedQuery
from seqppl.distributions.vector_autoregressive import VectorAutoregressive

__all__ = [
    "Autoregressive",
    "Body",
    "Columns",
    "ContinuousTimeChain",
    "ContinuousTimeHiddenMarkov",
    "Diagonal",
    "DiffuseLinearGaussian",
    "DiscreteLatent",
    "DynamicGLM",
    "GaussianLatent",
    "HiddenMarkov",
    "HiddenSemiMarkov",
    "IntegratedARMA",
    "LabelledHiddenMarkov",
    "LinearChain",
    "LinearGaussian",
    "MarkovChain",
    "NeuralAutoregressive",
    "NeuralCategorical",
    "NeuralGaussian",
    "OrnsteinUhlenbeckProcess",
    "Path",
    "Rounded",
    "SequenceDistribution",
    "StateMoments",
    "StateProbabilities",
    "StateSpace",
    "SwitchingAutoregressive",
    "SwitchingVectorAutoregressive",
    "TimeVarying",
    "UnsupportedQuery",
    "VectorAutoregressive",
    "discretise",
    "stationary",
]
