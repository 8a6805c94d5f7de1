"""Textbook algorithms in NumPy, written to be read beside a book.

They favour plain loops over speed and share no code with the rest of seqppl, so they can also check it.
Time counts from 0, NaN is a missing value, transition matrices are row-stochastic, and the initial
distribution is that of the state at the first observation.
"""

from .autoregression import LeastSquaresFit, YuleWalkerFit, ar_least_squares, ar_yule_walker
from .chain import ChainCounts, count_chain
from .continuous_time import multistate_log_likelihood, ornstein_uhlenbeck_log_likelihood
from .em import EMResult
from .emissions import CategoricalEmission, Emission, GaussianEmission, PoissonEmission
from .hmm import BestPath, StatePosterior, forward_backward, viterbi
from .hmm_learning import HiddenMarkovModel, baum_welch
from .kalman import FilteredStates, LinearGaussianModel, SmoothedStates, kalman_filter, rts_smoother
from .lds_learning import lds_em
from .particle import ParticleCollapseWarning, ParticleEstimate, bootstrap_filter

__all__ = [
    "BestPath",
    "CategoricalEmission",
    "ChainCounts",
    "EMResult",
    "Emission",
    "FilteredStates",
    "GaussianEmission",
    "HiddenMarkovModel",
    "LeastSquaresFit",
    "LinearGaussianModel",
    "ParticleCollapseWarning",
    "ParticleEstimate",
    "PoissonEmission",
    "SmoothedStates",
    "StatePosterior",
    "YuleWalkerFit",
    "ar_least_squares",
    "ar_yule_walker",
    "baum_welch",
    "bootstrap_filter",
    "count_chain",
    "forward_backward",
    "kalman_filter",
    "lds_em",
    "multistate_log_likelihood",
    "ornstein_uhlenbeck_log_likelihood",
    "rts_smoother",
    "viterbi",
]
