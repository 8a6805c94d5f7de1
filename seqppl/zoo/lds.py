"""The linear dynamical system, in a form that the data can identify."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from seqppl.distributions import LinearGaussian
from seqppl.distributions.linear_gaussian import Diagonal
from seqppl.kernels.matrices import diagonal
from seqppl.zoo.base import Dims
from seqppl.zoo.estimation.lds import LDSEstimation
from seqppl.zoo.formulas.effects import Link, lift, rescaling, with_effects
from seqppl.zoo.identification.basis import CovariancePrior


@dataclass(eq=False, repr=False)
class LDS(LDSEstimation):
    """The linear dynamical system, also called the linear Gaussian state-space model or dynamic linear model.

        x[0] ~ N(initial_mean, initial_cov)
        x[t] = transition x[t-1] + transition_offset + N(0, transition_cov)
        y[t] = observation x[t] + observation_offset + N(0, observation_cov)

    The Kalman filter integrates the states out, and the Kalman smoother estimates them. In units of the data's standard
    deviations, the free entries of `transition` and its offset are N(0, 1), and those of `observation` and its offset
    N(0, 2). The noises' standard deviations have Gamma priors, and the state noise has an LKJ(2) correlation.

    Rotating or rescaling x changes no prediction, so the model must be identified. One column, its anchor, is chosen
    for each state, and the state is that column without its noise and its mean. If there are more states than columns,
    the rest are lags of the first ones. The observation noise is independent between columns. If `transition` or
    `observation` is fixed, in whole or in part, or has a prior, that identifies the states instead.

    Args:
        latent_dim: the number of states.
        controls: a formula for inputs that push the state. Their weights are `transition_offset_effect`.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> data = seqppl.datasets.load("nile")
        >>> fit = seqppl.fit(zoo.LDS(1), data, method="map", starts=2, progress=False)
        >>> fit.params["observation"].tolist()  # the state is the column without its noise
        [[1.0]]
    """

    latent_dim: int
    _: KW_ONLY
    controls: str | None = None

    def generate(self, y: Any) -> Any:
        # `basis` builds each parameter from the entries that identification leaves free. The priors here are those of
        # the free entries when the user fixes others.
        basis, s, step = self.basis, self.scales["sd"], self.scales["step"]
        spread, driven = basis.spread, basis.driven
        # One unit of each state, in units of each state and of each column.
        dynamics, loadings = spread[:, None] / spread, s[:, None] / spread
        # The controls come first, since the offset is built from their effects.
        controls = with_effects(self, "transition_offset", jnp.zeros(len(spread)), Link(jnp.add, spread, free=driven))

        link = Link(jnp.add, 0.3 * dynamics, free=np.broadcast_to(driven[:, None], dynamics.shape))
        a = self.parameter("transition", dist.Normal(0, dynamics), link=link, build=basis.transition)
        c = self.parameter("observation", dist.Normal(0, 2 * loadings), 0.3 * loadings, build=basis.observation)
        prior = dist.Normal(basis.typical["observation_offset"], 2.5 * s)
        e = self.parameter("observation_offset", prior, s, build=basis.observation_offset)
        prior = dist.Normal(basis.typical["initial_mean"], 2.5 * spread)
        initial_mean = self.parameter("initial_mean", prior, spread, build=basis.initial_mean)
        initial_cov = self._covariance("initial_cov", 2.5 * spread, lambda: jnp.diag((2.5 * spread) ** 2))
        prior = dist.Normal(0, 2.5 * spread)
        b = self.parameter("transition_offset", prior, build=basis.transition_offset, effects=False)
        q = self._covariance("transition_cov", basis.step, basis.transition_cov, driven)
        r = self._covariance("observation_cov", step, basis.observation_cov)
        if not self.given("observation_cov"):
            r = Diagonal(lift(diagonal, r))

        offsets = {"transition_offset": lift(jnp.add, b, controls), "observation_offset": e}
        law = LinearGaussian(initial_mean, initial_cov, a, q, c, r, **offsets, length=len(y))
        return numpyro.sample("y", law, obs=y)

    def _covariance(self, name: str, sd: Any, build: Callable[[], Any], varying: Any = True) -> Any:
        """Standard deviations are Gamma(2, 2.5 / sd), and correlations LKJ(2). A formula scales the `varying` ones."""
        prior = CovariancePrior(sd, jnp.isnan(self.partly_fixed.get(name, 0.0)))
        return self.parameter(name, prior, build=build, link=rescaling(np.broadcast_to(varying, len(sd))))

    def parameter_dims(self) -> Dims:
        return {
            "transition": ("latent", "other_latent"),
            "transition_offset": ("latent",),
            "transition_cov": ("latent", "other_latent"),
            "observation": ("column", "latent"),
            "observation_offset": ("column",),
            "observation_cov": ("column", "other_column"),
            "initial_mean": ("latent",),
            "initial_cov": ("latent", "other_latent"),
        }
