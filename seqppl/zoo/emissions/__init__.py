"""The families that an HMM's states can emit from."""

from seqppl.zoo.emissions import counts, positive
from seqppl.zoo.emissions.categorical import Categorical
from seqppl.zoo.emissions.circular import VonMises
from seqppl.zoo.emissions.elliptical import Gaussian, StudentT
from seqppl.zoo.emissions.family import Family
from seqppl.zoo.emissions.mixture import GaussianMixture
from seqppl.zoo.emissions.weighted import Weighted

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "poisson": counts.Poisson,
    "categorical": Categorical,
    "student_t": StudentT,
    "negative_binomial": counts.NegativeBinomial,
    "bernoulli": counts.Bernoulli,
    "binomial": counts.Binomial,
    "gamma": positive.Gamma,
    "zero_inflated_gamma": positive.ZeroInflatedGamma,
    "log_normal": positive.LogNormal,
    "exponential": positive.Exponential,
    "von_mises": VonMises,
    "gaussian_mixture": GaussianMixture,
}

__all__ = ["FAMILIES", "Family", "Weighted"]
