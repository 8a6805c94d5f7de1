"""The families that an HMM's states can emit from."""

from seqppl.zoo.emissions import scalar
from seqppl.zoo.emissions.categorical import Categorical
from seqppl.zoo.emissions.family import Family, Weighted
from seqppl.zoo.emissions.gaussian import Gaussian, GaussianMixture

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "poisson": scalar.Poisson,
    "categorical": Categorical,
    "student_t": scalar.StudentT,
    "negative_binomial": scalar.NegativeBinomial,
    "bernoulli": scalar.Bernoulli,
    "binomial": scalar.Binomial,
    "gamma": scalar.Gamma,
    "zero_inflated_gamma": scalar.ZeroInflatedGamma,
    "log_normal": scalar.LogNormal,
    "exponential": scalar.Exponential,
    "von_mises": scalar.VonMises,
    "gaussian_mixture": GaussianMixture,
}

__all__ = ["FAMILIES", "Family", "Weighted"]
