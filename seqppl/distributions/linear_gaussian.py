"""The linear dynamical system."""

import copy
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.distributions import constraints

from seqppl.distributions.base import Parameters, StateMoments, constant
from seqppl.distributions.collapsed_form import CollapsedForm
from seqppl.distributions.gaussian_forms import Problem
from seqppl.distributions.gaussian_latent import GaussianLatent
from seqppl.kernels import gaussian
from seqppl.kernels.autodiff import fast_if
from seqppl.kernels.gaussian import exact_start, missing_outputs, sparse
from seqppl.kernels.gaussian.reduced_form import ReducedForm, reduced_form
from seqppl.kernels.matrices import diagonal, matvec
from seqppl.kernels.parallel_scan import use_parallel_scan

# A start whose variance falls short of a diffuse one's by this factor still differs from it by about 1e-8.
_NEARLY_DIFFUSE = 1e4


class Diagonal(NamedTuple):
    """A diagonal covariance, given by its variances, which may be `TimeVarying`.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import LinearGaussian
        >>> from seqppl.distributions.linear_gaussian import Diagonal
        >>> law = LinearGaussian([0.0], [[1.0]], [[1.0]], [[1.0]], np.ones((3, 1)), Diagonal(np.ones(3)), length=1)
        >>> round(float(law.filter([[1.0, 2.0, 3.0]]).mean[0, 0]), 2)
        1.5
    """

    variances: Any


def _widened(x: Array, size: int) -> Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, size - x.shape[-1])]) if x.shape[-1] < size else x


def _diagonal_matrix(variances: Array, size: int) -> Array:
    return jnp.where(np.eye(size, dtype=bool), _widened(variances, size)[..., None], 0)


class LinearGaussian(GaussianLatent):
    """x[0] ~ N(m, P);  x[t] ~ N(A x[t-1] + b, Q);  y[t] ~ N(C x[t] + d, R), with x integrated out.

    Args:
        initial_mean: m, (D,), at the first observation.
        initial_cov: P, (D, D), or one variance for every state.
        transition: A, (D, D).
        transition_cov: Q, (D, D), or `Diagonal` variances. States beyond the last of those have no noise.
        observation: C, (E, D).
        observation_cov: R, (E, E), or `Diagonal` variances. With those, C may leave out the columns of the last states.
            If C is then taller than it is wide, they must be above zero, and the cost is linear in E.
        length: the number of time steps. Values have shape (length, E).
        transition_offset: b, (D,); zero by default.
        observation_offset: d, (E,); zero by default.
        starts: see `SequenceDistribution`.
        pattern: a NumPy array, (D, D), that is false where A is to be taken as zero. With one output and a sparse
            pattern, a step costs O(D²).
        shown: the states that queries return: how many of the first ones, or a NumPy matrix that multiplies them.

    Covariances may be singular, and every parameter may be `TimeVarying`.

    Example:
        >>> from seqppl.distributions import LinearGaussian
        >>> law = LinearGaussian([0.0], [[1.0]], [[1.0]], [[1.0]], [[1.0]], [[1.0]], length=2)
        >>> round(float(law.filter([[2.0], [1.0]]).mean[1, 0]), 2)
        1.0
    """

    arg_constraints: ClassVar = {
        "initial_mean": constraints.real_vector,
        "initial_cov": constraints.positive_semidefinite,
        "transition": constraints.real_matrix,
        "transition_cov": constraints.positive_semidefinite,
        "observation": constraints.real_matrix,
        "observation_cov": constraints.positive_semidefinite,
        "transition_offset": constraints.real_vector,
        "observation_offset": constraints.real_vector,
    }
    axes: ClassVar = dict(zip(arg_constraints, ("D", "DD", "DD", "DD", "ED", "EE", "D", "E"), strict=True))
    pytree_aux_fields: tuple[str, ...] = ("short_axes", "pattern", "shown")
    hidden = True
    transition_cov: Array
    observation_cov: Array
    initial_mean: Array
    initial_cov: Array
    observation: Array
    observation_offset: Array

    def __init__(
        self,
        initial_mean: Any,
        initial_cov: Any,
        transition: Any,
        transition_cov: Any,
        observation: Any,
        observation_cov: Any,
        *,
        length: int,
        transition_offset: Any = None,
        observation_offset: Any = None,
        starts: Any = None,
        pattern: Any = None,
        shown: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        # The parameters that are not given in full, and their own axes.
        short = {"initial_cov": ""} if not np.ndim(constant(initial_cov)) else {}
        if isinstance(transition_cov, Diagonal):
            transition_cov, short["transition_cov"] = transition_cov.variances, "N"
        if isinstance(observation_cov, Diagonal):
            observation_cov, short["observation_cov"], short["observation"] = observation_cov.variances, "E", "EK"
        self.short_axes = tuple(short.items())
        # Integer zeros take on whichever floating type the other parameters have.
        if transition_offset is None:
            transition_offset = np.zeros(np.shape(constant(initial_mean))[-1:], np.int8)
        if observation_offset is None:
            observation_offset = np.zeros(np.shape(constant(observation_cov))[-1:], np.int8)
        values = (initial_mean, initial_cov, transition, transition_cov, observation, observation_cov)
        names = LinearGaussian.axes
        parameters = dict(zip(names, (*values, transition_offset, observation_offset), strict=True))
        super().__init__(parameters, length=length, starts=starts, validate_args=validate_args)

        size = self._size
        for name in ("transition_cov", "observation"):
            if (width := getattr(self, name).shape[-1]) > size:
                raise ValueError(f"{name} describes {width} states, but initial_mean has {size}.")
        if pattern is not None and np.shape(pattern) != (size, size):
            raise ValueError(f"pattern must have the shape of transition, {size, size}; got {np.shape(pattern)}.")
        self.pattern = None if pattern is None else sparse.pattern_of(np.asarray(pattern, bool))
        self.shown = self._rows(shown)

    @property
    def _size(self) -> int:
        return self.initial_mean.shape[-1]

    def _rows(self, shown: Any) -> Any:
        if shown is None:
            return None
        counted = isinstance(shown, int | np.integer) and 0 < shown <= self._size
        rows = np.eye(shown, self._size) if counted else np.asarray(shown, float)
        if rows.ndim != 2 or rows.shape[1] != self._size:
            raise ValueError(f"shown must be from 1 to {self._size}, or a matrix with that many columns; got {shown}.")
        return tuple(map(tuple, rows.tolist()))

    def showing(self, shown: Any) -> Self:
        """The same model with another `shown`."""
        other = copy.copy(self)
        other.shown = self._rows(shown)
        return other

    def _is_short(self, name: str) -> bool:
        return name in dict(self.short_axes)

    def _axes_of(self, name: str) -> str:
        return "T" * (name in self.varying) + dict(self.short_axes).get(name, self.axes[name])

    def _is_constant(self, *names: str) -> bool:
        """Whether each is a NumPy array that holds at every step of every sequence."""
        return all(isinstance(x := getattr(self, name), np.ndarray) and x.ndim == 2 for name in names)

    @property
    def _collapses(self) -> bool:
        outputs, width = self.observation.shape[-2:]
        varies = self.varying & {"observation", "observation_cov"}
        return self._is_short("observation_cov") and outputs > width and not varies

    def validate_args(self, strict: bool = True) -> None:
        checked: Any = copy.copy(self)
        variances = {name: constraints.nonnegative for name, _ in self.short_axes if name.endswith("_cov")}
        if self._collapses:
            variances["observation_cov"] = constraints.positive
        checked.arg_constraints = self.arg_constraints | variances
        GaussianLatent.validate_args(checked, strict)

    def value_shape(self) -> tuple[int, ...]:
        return self.observation.shape[-2:-1]

    def tracked_column(self, entry: int) -> int | None:
        if self.shown is not None:
            if sorted(self.shown[entry]) != [0] * (self._size - 1) + [1]:
                return None
            entry = self.shown[entry].index(1)
        if self.observation.ndim != 2 or np.any(self.observation_offset) or entry >= self.observation.shape[1]:
            return None
        # A level enters first, with weight one, and with no offset to move it away from the data.
        return next((k for k, row in enumerate(self.observation) if row[entry] == 1 and not row[:entry].any()), None)

    def in_full(self, parameters: Parameters, *, outputs: bool = True) -> Parameters:
        """The parameters with every matrix written out, or all but those of the outputs."""
        full, size = dict(parameters), self._size
        if self._is_short("initial_cov"):
            full["initial_cov"] = _diagonal_matrix(jnp.repeat(full["initial_cov"][..., None], size, -1), size)
        if self._is_short("transition_cov"):
            full["transition_cov"] = _diagonal_matrix(full["transition_cov"], size)
        if self._is_short("observation_cov") and outputs:
            full["observation_cov"] = _diagonal_matrix(full["observation_cov"], self.event_shape[1])
            full["observation"] = _widened(full["observation"], size)
        if self.pattern is not None:
            full["transition"] = jnp.where(sparse.mask_of(self.pattern, size), full["transition"], 0)
        return full

    def _problem(self, parameters: Parameters, y: Array, *, resumed: bool = False) -> Problem:
        full, offset = self.in_full(parameters, outputs=not self._collapses), parameters["observation_offset"]
        system = gaussian.System(**{name: full[name] for name in gaussian.System._fields})
        problem = Problem(system, y - offset, offset)
        starts, pattern = None if resumed else parameters["starts"], None if resumed else self._sparsity()
        if self._collapses:
            form = partial(CollapsedForm, shown=self.shown, whole_rows=self.unbroken)
            return problem._replace(system=system.restarting(starts), make_form=form)
        # Of sparse models with no gaps, only contrived ones lose digits, and the fallback is most of the compiling.
        guarded = not (self.unbroken and (self.pattern is not None or self._is_short("transition_cov")))
        return problem.in_sequences(starts, pattern, self.shown, guarded=guarded)

    def _sparsity(self) -> sparse.Pattern | None:
        """The transition's pattern, if the model is to take the split form."""
        return self.pattern

    def _knowing_gaps(self, y: Any) -> Self:
        """The same model, which is `unbroken` if `y` is known to be."""
        other = copy.copy(self)
        other.unbroken = self.unbroken or self._known_complete(y)
        return other

    def _run(self, function: Any, y: Any, key: Array | None = None, *, after: tuple[Array, ...] = ()) -> Any:
        return GaussianLatent._run(self._knowing_gaps(y), function, y, key, after=after)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        # With nothing observed, no sequence resumes.
        return GaussianLatent.sample(self.laid_out(self.length, self.starts, unbroken=True), key, sample_shape)

    def fitted_moments(self, y: Any) -> tuple[Array, Array]:
        """Mean and variance, given `y`, of a fresh observation; in a gap, of the missing value itself."""
        fresh = super().fitted_moments(y)
        if self._knowing_gaps(y).unbroken or self.event_shape[1] == 1 or self._is_short("observation_cov"):
            return fresh

        def single(problem: Problem, _: Array) -> tuple[Array, Array]:
            mean, variance = missing_outputs.moments(problem.system, problem.y, *problem.form.whole_smoother()[:2])
            return mean + problem.offset, variance

        (mean, variance), missing = self._run(single, y), jnp.isnan(self._values(y))
        return jnp.where(missing, mean, fresh[0]), jnp.where(missing, variance, fresh[1])

    def pairwise(self, y: Any) -> Array:
        """Cov(x[t+1], x[t] | y), for all but the last t."""
        return self.expectations(y).lag_one_cov

    def expectations(self, y: Any) -> gaussian.Smoothed:
        return self._run(lambda problem, _: problem.form.whole_smoother(), y)

    def expected_log_joint(self, expectations: gaussian.Smoothed, y: Any) -> Array:
        def single(parameters: Parameters, y: Array, *moments: Array) -> Array:
            return self._problem(parameters, y).form.expected_log_joint(gaussian.Smoothed(*moments))

        return self._map(single, (self._values(y), 2), *zip(expectations, (2, 3, 3, 1), strict=True)).sum()


def diffuse_ratio(dtype: Any) -> float:
    """About a million in float64. Rounding grows with it, and the error of not being infinite is its inverse square."""
    return float(jnp.finfo(dtype).eps) ** (-3 / 8)


def pinning_variances(system: gaussian.System, diffuse: tuple[int, ...], seen: Array, starts: Array | None) -> Array:
    """A `Problem`'s `vague` for each step, by which just the values that pin a diffuse state are taken as given."""
    pivots = exact_start.echelon(system, diffuse, seen, starts).pivots
    return jnp.where(pivots > 0, pivots**2 / diffuse_ratio(pivots.dtype), jnp.inf)


class DiffuseLinearGaussian(LinearGaussian):
    """A `LinearGaussian` of one output whose initial covariance is so large that it says nothing.

    The observations that pin the state down are taken as given, so the likelihood is that of the rest
    and does not depend on how large the covariance is. Make the initial standard deviations `diffuse_ratio` times
    the spread of the data. Other states may start with moderate variances, but how the diffuse ones move and are
    observed must not depend on parameters.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import DiffuseLinearGaussian
        >>> law = DiffuseLinearGaussian([0.0], [[1e10]], [[1.0]], [[1.0]], [[1.0]], [[1.0]], length=2)
        >>> np.isnan(law.one_step([[2.0], [1.0]])).tolist()
        [True, False]
    """

    # Whether whoever builds it has scaled the start to the data, so that it need not be tested against them.
    start_is_scaled: ClassVar[bool] = False

    def _problem(self, parameters: Parameters, y: Array, *, resumed: bool = False) -> Problem:
        problem = super()._problem(parameters, y, resumed=resumed)
        widest = lax.stop_gradient(diagonal(self.in_full(parameters)["initial_cov"]).max())
        # On a log scale, halfway between the initial variance and any that the data can explain.
        return problem._replace(vague=widest / diffuse_ratio(y.dtype))

    def _sparsity(self) -> sparse.Pattern | None:
        if self.pattern is not None:
            return self.pattern
        return sparse.pattern_of(self.transition if self._is_constant("transition") else np.ones((self._size,) * 2))

    def _reduced_form(self) -> ReducedForm | None:
        if self.event_shape[1] > 1 or self.varying - {"observation_offset"}:
            return None
        if not self._is_constant("transition", "observation") or use_parallel_scan(self.length, self._size):
            return None
        transition = np.asarray(self.transition) * sparse.mask_of(self._sparsity() or (), self._size)
        return reduced_form(transition, np.pad(self.observation[0], (0, self._size - self.observation.shape[1])))

    def log_prob(self, value: Any) -> Array:
        reduced, law = self._reduced_form(), self._knowing_gaps(value)
        if reduced is None:
            return super().log_prob(value)

        def single(parameters: Parameters, y: Array) -> Array:
            noise, start = parameters["transition_cov"], parameters["initial_cov"]
            accurate = noise.ndim == 1 and reduced.always_accurate(len(noise), len(y), y.dtype)
            value, sound = gaussian.banded_log_likelihood(
                (y - parameters["observation_offset"])[:, 0],
                reduced.polynomial,
                reduced.autocovariances(noise, parameters["observation_cov"].reshape(())),
                parameters["starts"],
                mean=(reduced.weights.sum(0).astype(y.dtype) * parameters["transition_offset"]).sum(),
                guarded=not accurate,
            )
            if accurate and law.unbroken and not start.ndim and self.start_is_scaled:
                return jnp.where(jnp.isnan(value), -jnp.inf, value)
            if start.ndim:
                # By Gershgorin's discs, every direction is then nearly as diffuse as the widest.
                sound &= (2 * diagonal(start) - abs(start).sum(1)).min() > diagonal(start).max() / 32
            # The banded form is the limit of an infinite start, and the other queries use the one that was given.
            seen = ~jnp.isnan(y)
            expected = matvec(self.in_full(parameters)["observation"], parameters["initial_mean"])
            distance = (jnp.where(seen, y - parameters["observation_offset"] - expected, 0) ** 2).sum() / seen.sum()
            sound &= ~(distance * diffuse_ratio(y.dtype) ** 2 > _NEARLY_DIFFUSE * start.max())
            return fast_if(sound, lambda: value, lambda: law._problem(parameters, y).log_likelihood())

        return self._map(single, (self._values(value), 2))

    def _checked(self, y: Any, mean: Array, cov: Array, log_increments: Array) -> StateMoments:
        return super()._checked(y, mean, cov, jnp.nan_to_num(self.one_step(y), neginf=-jnp.inf))

    def replicate(self, key: Array, y: Any) -> Array:
        """The first state has no prior to draw from, so it is drawn from its posterior, as a parameter would be."""
        path_key, key = jax.random.split(key)
        started = self.laid_out(self.length, self.starts, unbroken=True)
        started.initial_mean = self.showing(None).sample_states(path_key, y)
        started.initial_cov = jnp.zeros_like(self.initial_cov)
        started.varying = self.varying | {"initial_mean"}
        return started.impute(key, jnp.full_like(self._values(y), jnp.nan))
