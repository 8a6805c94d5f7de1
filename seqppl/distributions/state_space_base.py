"""Running a particle filter and reporting its failures, for a `StateSpace` and for its keyed view."""

import copy
import warnings
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints
from numpyro.util import is_prng_key

from seqppl.arguments import require_whole
from seqppl.distributions import state_space_queries as queries
from seqppl.distributions import validation
from seqppl.distributions.base import Likelihood, Parameters, SequenceDistribution, StateKind, StateMoments
from seqppl.distributions.emission import bound_scores
from seqppl.distributions.validation import first_step
from seqppl.kernels.particle import Cloud, Series, Settings
from seqppl.kernels.particle.filtering import Filtered
from seqppl.reference import ParticleCollapseWarning

# The weights have collapsed when the effective sample size is below either of these.
_FEWEST_EFFECTIVE = 2
_MIN_EFFECTIVE_SHARE = 0.01
# More integer states than this are taken for counts, which have no labels to trade.
_MAX_REGIMES = 16
# Few, because results are averaged over many draws of the parameters.
SMOOTHING_PATHS = 16


def _require_key(key: Any) -> None:
    if not is_prng_key(key):
        raise TypeError(
            "A particle filter is random, so a JAX key comes first, as in filter(jax.random.key(0), y); "
            f"got {type(key).__name__} of shape {np.shape(key)}."
        )


def _report(log_increments: np.ndarray, ess: np.ndarray, particles: int, needs_states: bool) -> None:
    if (undefined := np.isnan(log_increments)).any():
        raise ValueError(
            f"The density at {first_step(undefined)} is NaN or infinite for some particle. Check that every "
            "state gives valid parameters, such as a positive scale, and that no covariate is NaN. A partly "
            "missing observation needs a MultivariateNormal emission, or one with independent entries."
        )
    if needs_states and (impossible := np.isneginf(log_increments)).any():
        raise ValueError(
            f"The observation at {first_step(impossible)} is impossible under every one of {particles} "
            "particles. Check that value, or use more particles or a proposal."
        )
    if (collapsed := ess < max(_FEWEST_EFFECTIVE, _MIN_EFFECTIVE_SHARE * particles)).any():
        warnings.warn(
            f"The particle filter collapsed at {first_step(collapsed)}, to {ess[collapsed][0]:.1f} effective "
            f"particles of {particles}; {collapsed.sum()} of {collapsed.size} steps collapsed. Its estimates "
            "are unreliable: use more particles or a proposal, or check that the model allows such data.",
            ParticleCollapseWarning,
            stacklevel=4,
        )


class ParticleLatent(SequenceDistribution):
    """A sequence whose latent path is integrated out by a particle filter.

    Attributes:
        state_shape: the shape of one state.
        state_count: K if states are the integers below K, else None.
    """

    state_kind: ClassVar[StateKind] = "continuous"
    hidden = True
    refusals: ClassVar = {
        "leave_one_out": "Leave-one-out scores are not available for a StateSpace: a particle filter only estimates "
        "the likelihood, and importance ratios built on such estimates are invalid. Compare models by their "
        "one-step predictions, as seqppl.backtest does."
    }
    pytree_data_fields: tuple[str, ...] = ("covariates",)
    pytree_aux_fields = ("_laws", "settings", "state_shape", "state_count")
    covariates: Any
    settings: Settings
    state_shape: tuple[int, ...]
    state_count: int | None
    _laws: Any

    @property
    def likelihood(self) -> Likelihood:
        return "stochastic"

    @property
    def particles(self) -> int:
        return self.settings.particles

    @property
    def regimes(self) -> int | None:
        """`state_count`, if the states are few enough to be summed over."""
        return self.state_count if self.state_count and self.state_count <= _MAX_REGIMES else None

    def step_cost(self, *, gaps: bool) -> int:
        return self.particles // 20

    def arrays(self) -> list[Array]:
        return jax.tree.leaves(self.covariates)

    def value_shape(self) -> tuple[int, ...]:
        return self._laws.value_shape

    def value_support(self) -> constraints.Constraint:
        return constraints.real if self._laws is None else self._laws.value_support

    def outline(self) -> Self:
        """A copy that knows only its shapes and settings, and holds no array but `starts`.

        The model's functions may close over traced parameters, so only an outline can leave `jit`.
        """
        other = copy.copy(self)
        for name in {"_laws", *self.gather_pytree_data_fields()} - {"starts"}:
            setattr(other, name, None)
        return other

    def keyed(self, key: Array, particles: int | None = None, *, summed: bool = False) -> "KeyedStateSpace":
        """This model with the keyless methods of the exact families, `log_prob` among them."""
        return (SummedStateSpace if summed and self.regimes else KeyedStateSpace)(self, key, particles)

    def _ask(self, query: Any, options: tuple[Any, ...], key: Array, y: Any, *more: tuple[Array, int]) -> Any:
        if self._laws is None:
            raise ValueError("This is the outline of a StateSpace: it has the shapes, but not the model.")
        _require_key(key)
        covariates = jax.tree.map(jnp.asarray, self.covariates)

        def single(parameters: Parameters, y: Array, *rest: Array) -> Any:
            *arrays, key = rest
            return self._laws.ask(query, options, key, Series(y, covariates, parameters["starts"]), *arrays)

        return self._map(single, (self._values(y), self.event_dim), *more, key=key)

    def _run(self, query: Any, key: Array, y: Any, *options: Any, after: Any = None) -> Filtered:
        """A query's result, after reporting a failure of the filter if the values are concrete."""
        cloud = () if after is None else zip(after, (1 + len(self.state_shape), 1), strict=True)
        result = self._ask(query, (self.settings, *options), key, y, *cloud)
        if validation.is_concrete((result.log_increments, result.ess)):
            needs_states = query in (queries.smoothed, queries.path, queries.imputed, queries.fresh)
            count = result.last.log_weights.shape[-1]
            _report(np.asarray(result.log_increments), np.asarray(result.ess), count, needs_states)
        return result

    def simulate(self, key: Array, sample_shape: tuple[int, ...] = ()) -> tuple[Array, Array]:
        """States and observations, drawn together from the prior."""
        nothing = np.full(self.shape(sample_shape), np.nan)
        return self._ask(queries.simulated, (), key, nothing)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.simulate(key, sample_shape)[1]

    def impute(self, key: Array, y: Any) -> Array:
        return self._run(queries.imputed, key, y).kept

    def fresh(self, key: Array, y: Any) -> Array:
        return self._run(queries.fresh, key, y).kept

    def replicate(self, key: Array, y: Any) -> Array:
        return self.sample(key)


def _moments(result: Filtered) -> StateMoments:
    mean, cov, _ = result.kept
    return StateMoments(mean, cov, result.log_increments.sum(-1))


class KeyedStateSpace(ParticleLatent):
    """What `StateSpace.keyed` returns. Every answer is an estimate, fixed by the key.

    States are flattened to vectors of D entries, with D = 1 for a scalar.
    """

    pytree_data_fields = ("key",)
    key: Array

    def __init__(self, law: ParticleLatent, key: Array, particles: int | None = None) -> None:
        _require_key(key)
        self.__dict__.update(vars(law), key=key)
        if particles is not None:
            self.settings = law.settings._replace(particles=require_whole("particles", particles, 2))

    def log_prob(self, value: Any) -> Array:
        """The log of an unbiased estimate of the density."""
        return self._run(queries.likelihood, self.key, value).log_increments.sum(-1)

    def one_step(self, y: Any) -> Array:
        return jnp.where(self._observed(y), self._run(queries.likelihood, self.key, y).log_increments, jnp.nan)

    def ess(self, y: Any) -> Array:
        """The effective sample size at each time; 0 where no particle allows the observation."""
        return self._run(queries.likelihood, self.key, y).ess

    def filter(self, y: Any) -> StateMoments:
        """The law of state[t] given y[:t+1]."""
        return _moments(self._run(queries.filtered, self.key, y))

    def smooth(self, y: Any) -> StateMoments:
        """The moments of a few paths given `y`: noisy alone, but right as a mixture over many keys."""
        return _moments(self._run(queries.smoothed, self.key, y, SMOOTHING_PATHS))

    def sample_states(self, key: Array, y: Any) -> Array:
        """One draw of the whole path given `y`."""
        result = self._run(queries.path, key, y)
        return result.kept.reshape(*result.ess.shape, -1)

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        """Normal scores of P(Y[t] < y[t] | y[:t]) and P(Y[t] <= y[t] | y[:t]), entry by entry."""
        return bound_scores(self._run(queries.predictive_cdf, self.key, y).kept, self._values(y))

    def last_state(self, y: Any) -> Cloud:
        """All that `advance` needs to remember of `y`."""
        return self._run(queries.likelihood, self.key, y).last

    def advance(self, state: Cloud, y: Any) -> tuple[Cloud, StateMoments]:
        """Filter the steps `y`, which follow `state`. Each call needs a view with a fresh key."""
        result = self._run(queries.filtered, self.key, y, after=state)
        return result.last, _moments(result)


class SummedStateSpace(KeyedStateSpace):
    """For a model with `regimes`: a view whose `log_prob` is exact, so that two labellings can be compared."""

    def log_prob(self, value: Any) -> Array:
        return self._ask(queries.summed, (), self.key, value)
