"""Ready-made models. Each is a NumPyro model: some priors, and one observed site."""

from seqppl.zoo.ar import AR
from seqppl.zoo.arima import ARIMA
from seqppl.zoo.base import Model
from seqppl.zoo.continuous_time_hmm import ContinuousTimeHMM
from seqppl.zoo.continuous_time_markov import ContinuousTimeMarkov
from seqppl.zoo.crf import CRF
from seqppl.zoo.dynamic_factor import DynamicFactor
from seqppl.zoo.hmm import HMM
from seqppl.zoo.hmm_tagger import HMMTagger
from seqppl.zoo.lds import LDS
from seqppl.zoo.markov import Markov
from seqppl.zoo.memm import MEMM
from seqppl.zoo.neural_sequence import NeuralSequence
from seqppl.zoo.ornstein_uhlenbeck import OrnsteinUhlenbeck
from seqppl.zoo.semi_markov import SemiMarkov
from seqppl.zoo.stochastic_volatility import StochasticVolatility
from seqppl.zoo.structural import Structural
from seqppl.zoo.switching_ar import SwitchingAR
from seqppl.zoo.switching_var import SwitchingVAR
from seqppl.zoo.var import VAR
from seqppl.zoo.word_vectors import WordVectors

__all__ = [
    "AR",
    "ARIMA",
    "CRF",
    "HMM",
    "LDS",
    "MEMM",
    "VAR",
    "ContinuousTimeHMM",
    "ContinuousTimeMarkov",
    "DynamicFactor",
    "HMMTagger",
    "Markov",
    "Model",
    "NeuralSequence",
    "OrnsteinUhlenbeck",
    "SemiMarkov",
    "StochasticVolatility",
    "Structural",
    "SwitchingAR",
    "SwitchingVAR",
    "WordVectors",
]
