"""The ways to answer queries about a linear-Gaussian system. `Form` serves any, and the others use its structure."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.kernels import gaussian
from seqppl.kernels.autodiff import fast_if, safe_log
from seqppl.kernels.gaussian import split_likelihood, split_posterior
from seqppl.kernels.gaussian.posterior import Filtered
from seqppl.kernels.gaussian.sparse import Pattern
from seqppl.kernels.gaussian.split_form import Split
from seqppl.kernels.gaussian.split_posterior import Shown
from seqppl.kernels.matrices import diagonal, matmul, matvec
from seqppl.kernels.parallel_scan import use_parallel_scan


class Problem(NamedTuple):
    """A model and its data as the kernels take them."""

    system: gaussian.System
    y: Array  # (T, E), less `offset`; NaN where missing or taken as given
    offset: Array
    vague: Array | float = math.inf  # () or (T,); a predictive variance above it is that of a diffuse start
    given: Array | None = None  # (T,); the first rows of each sequence, which inform the state but are not scored
    make_form: Callable[["Problem"], "Form"] | None = None

    @property
    def form(self) -> "Form":
        return (self.make_form or Form)(self)

    def in_sequences(
        self, starts: Array | None, pattern: Pattern | None = None, shown: Shown = None, *, guarded: bool = True
    ) -> "Problem":
        """The problem that begins afresh at `starts`; in the split form, if there is a pattern and that can serve."""
        system, restarting = self.system, self._replace(system=self.system.restarting(starts))
        parallel = use_parallel_scan(len(self.y), len(restarting.system.initial_mean))
        if pattern is None or self.y.shape[1] > 1 or system.varies("transition") or parallel:
            return restarting._replace(make_form=partial(Form, shown=shown))
        model = Split(system, starts, pattern)
        return restarting._replace(make_form=partial(SplitForm, shown=shown, model=model, guarded=guarded))

    def scored(self, terms: Array, otherwise: float) -> Array:
        return terms if self.given is None else jnp.where(self.given, otherwise, terms)

    def log_likelihood(self) -> Array:
        return self.form.log_likelihood()


class States(NamedTuple):
    mean: Array
    cov: Array
    log_increments: Array


@dataclass(frozen=True)
class Form:
    """States come as `shown` times the system's own, and outputs without the problem's offset."""

    problem: Problem
    shown: Shown = None

    @property
    def equivalent(self) -> tuple[gaussian.System, Array]:
        """A system and its data that say the same about the states."""
        return self.problem.system, self.problem.y

    def read(self, states: Array) -> Array:
        return states if self.shown is None else matvec(jnp.asarray(np.array(self.shown), states.dtype), states)

    def read_moments(self, states: Any) -> Any:
        return states._replace(mean=self.read(states.mean), cov=self.read(self.read(states.cov).mT))

    def log_likelihood(self) -> Array:
        system, y, _, vague, given, _ = self.problem
        if not (isinstance(vague, float) and vague == math.inf):
            return gaussian.diffuse_log_likelihood(system, y, vague)
        if given is None:
            return gaussian.log_likelihood(system, y)

        def unless_empty(y: Array) -> Array:
            nothing = jnp.zeros((), y.dtype)
            return fast_if(jnp.isnan(y).all(), lambda: nothing, lambda: gaussian.log_likelihood(system, y))

        # A loop, so that the filter is compiled once.
        whole, opening = lax.map(unless_empty, jnp.stack([y, jnp.where(given[:, None], y, jnp.nan)]))
        return whole - opening

    def whole_filter(self) -> Filtered:
        return gaussian.filter(*self.equivalent, self.problem.vague)

    def whole_smoother(self) -> gaussian.Smoothed:
        return gaussian.smooth(*self.equivalent)

    def expected_log_joint(self, states: gaussian.Smoothed) -> Array:
        return gaussian.expected_log_joint(self.problem.system, self.problem.y, states)

    def filter(self) -> Filtered:
        return self.read_moments(self.whole_filter())

    def smooth(self) -> States:
        smoothed = self.whole_smoother()
        return self.read_moments(States(smoothed.mean, smoothed.cov, smoothed.log_increments))

    def sample_path(self, key: Array) -> Array:
        return self.read(gaussian.sample_path(key, *self.equivalent))

    def impute(self, key: Array) -> Array:
        return gaussian.impute(key, *self.equivalent)

    def leave_one_out(self) -> Array:
        return gaussian.leave_one_out(*self.equivalent, self.problem.vague)

    def left_out_shifts(self, key: Array) -> Array:
        return gaussian.left_out_shifts(key, *self.equivalent)

    def _outputs(self, mean: Array, cov: Array) -> tuple[Array, Array]:
        system = self.problem.system
        spread = (matmul(system.observation, cov) * system.observation).sum(-1)
        return matvec(system.observation, mean), spread + diagonal(system.observation_cov)

    def fitted(self) -> tuple[Array, Array]:
        """Mean and variance of a fresh output, given all the data."""
        return self._outputs(*self.whole_smoother()[:2])

    def predicted(self) -> tuple[Array, Array]:
        """Mean and variance of the output, given the data before it."""
        return self._outputs(*gaussian.predicted(self.equivalent[0], self.whole_filter()))


@dataclass(frozen=True, kw_only=True)
class SplitForm(Form):
    """One output and a sparse transition.

    It loses digits if some variance dwarfs that of the output, as after a long gap in a trend. Square roots then take
    over, if `guarded`. Otherwise they are not compiled, and what would have lost half its digits is NaN.
    """

    model: Split
    guarded: bool

    def _limit(self, power: float) -> float:
        return float(jnp.finfo(self.problem.y.dtype).eps) ** -(power if self.guarded else 1 / 2)

    def log_likelihood(self) -> Array:
        value = split_likelihood.log_likelihood(
            self.model, self.problem.y[:, 0], self.problem.vague, self._limit(1 / 3)
        )
        return fast_if(~jnp.isnan(value), lambda: value, super().log_likelihood) if self.guarded else value

    @cached_property
    def _forward(self) -> split_posterior.Forward:
        return split_posterior.forward(self.model, self.problem.y[:, 0], self.problem.vague, self.shown)

    def _if_accurate(self, answer: Any, general: Callable[[Form], Any]) -> Any:
        # The smoother's variances lose the square of what the filter's do.
        accurate = (self._forward.steps.cancellation < self._limit(1 / 4)).all()
        if self.guarded:
            return fast_if(accurate, lambda: answer, lambda: general(Form(self.problem, self.shown)))
        return jax.tree.map(lambda x: x if x.dtype == bool else jnp.where(accurate, x, jnp.nan), answer)

    def filter(self) -> Filtered:
        steps, log_increments, diffuse = self._forward
        mean, cov = split_posterior.filtered(self.model, steps, self.shown)
        errors = jnp.where(jnp.isnan(self.problem.y), jnp.nan, (steps.innovation * jnp.sqrt(steps.precision))[:, None])
        return self._if_accurate(Filtered(mean[:, :-1], cov[:, :-1, :-1], errors, log_increments, diffuse), Form.filter)

    def smooth(self) -> States:
        mean, cov = split_posterior.smoothed(self.model, self._forward.steps, self.shown)
        return self._if_accurate(States(mean[:, :-1], cov[:, :-1, :-1], self._forward.log_increments), Form.smooth)

    def sample_path(self, key: Array) -> Array:
        path = split_posterior.sample(key, self.model, self._forward.steps, self.shown)
        return self._if_accurate(path[:, :-1], lambda form: form.sample_path(key))

    def impute(self, key: Array) -> Array:
        y, (path_key, noise_key) = self.problem.y, jax.random.split(key)
        signal = split_posterior.sample(path_key, self.model, self._forward.steps, self.shown)[:, -1:]
        noise = jnp.sqrt(diagonal(self.model.system.observation_cov)) * jax.random.normal(noise_key, y.shape, y.dtype)
        return self._if_accurate(jnp.where(jnp.isnan(y), signal + noise, y), lambda form: form.impute(key))

    def leave_one_out(self) -> Array:
        root, standardised = split_posterior.left_out(self.model, self._forward.steps)
        terms = safe_log(root) - (standardised**2 + math.log(2 * math.pi)) / 2
        return self._if_accurate(jnp.where(root**2 < 1 / self.problem.vague, jnp.nan, terms), Form.leave_one_out)

    def left_out_shifts(self, key: Array) -> Array:
        root, standardised = split_posterior.left_out(self.model, self._forward.steps)
        shifts = jnp.where(root > 0, (jax.random.normal(key, root.shape, root.dtype) - standardised) / root, 0)
        return self._if_accurate(shifts[:, None], lambda form: form.left_out_shifts(key))

    def fitted(self) -> tuple[Array, Array]:
        mean, cov = split_posterior.smoothed(self.model, self._forward.steps, self.shown)
        moments = mean[:, -1:], cov[:, -1:, -1] + diagonal(self.model.system.observation_cov)
        return self._if_accurate(moments, Form.fitted)

    def predicted(self) -> tuple[Array, Array]:
        steps = self._forward.steps
        return self._if_accurate((steps.prediction[:, None], steps.variance[:, None]), Form.predicted)
