"""Choosing, for each query of a switching autoregression, the cheapest form that loses nothing."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.distributions import validation
from seqppl.distributions.base import Likelihood, Path, StateProbabilities
from seqppl.distributions.switching_gaps import SwitchingAcrossGaps, short_window, window
from seqppl.distributions.switching_regression import SwitchingRegression
from seqppl.kernels import windows
from seqppl.kernels.autodiff import fast_if


class SwitchingForms(SwitchingRegression):
    """Hands each query to the form without gaps or to that across them."""

    _forms: ClassVar[tuple[type[SwitchingRegression], type[SwitchingAcrossGaps]]]

    @property
    def window(self) -> int:
        """How many regimes in a row are told apart around a gap."""
        return window(self.states, self.order, bool(self.remembered))

    @property
    def likelihood(self) -> Likelihood:
        return "exact" if self.complete or self.unbroken or not self.order or self.states == 1 else "approximate"

    def approximation(self, y: Any) -> str | None:
        observed = np.asarray(self._observed(y))
        if not (beyond := int((observed & (np.asarray(self._reaches(y)) > self.window - self.remembered)).sum())):
            return None
        return (
            f"Long gaps leave too many paths of regimes to sum, so {beyond:,} of the {observed.sum():,} values "
            "are scored by a Gaussian-sum approximation. The manual's page on the models gives its error."
        )

    def step_cost(self, *, gaps: bool) -> int:
        plain = self.states ** (self.remembered + 2)
        return max(plain, self.states**self.window * self.order // 4) if gaps else plain

    def provides(self, query: str) -> bool:
        if query == "sample_left_out":
            return not self.rounded and (self.complete or self.unbroken or not self.order)
        return bool(self.order) if query == "continuation" else super().provides(query)

    def _as(self, form: type[SwitchingRegression], **changes: Any) -> SwitchingRegression:
        law: Any = object.__new__(form)
        vars(law).update(vars(self), **changes)
        return law

    def _plain(self) -> SwitchingRegression:
        return self._as(self._forms[0])

    def _across_gaps(self, window: int | None = None) -> SwitchingRegression:
        """A `window` other than the usual one must span every gap."""
        if not self.order:
            return self._plain()
        return self._as(self._forms[1], remembered=(window or self.window) - 1, plain=self._plain())

    def _reaches(self, y: Any) -> Array:
        """At each time, how many steps a gap leaves in doubt."""

        def reach(observed: Array, starts: Array) -> Array:
            return windows.gap_reach(observed, self.order, windows.steps_since(starts))

        starts, observed = (
            np.zeros(self.length, bool) if self.starts is None else self.starts,
            ~jnp.isnan(self._values(y)),
        )
        return jnp.vectorize(reach, signature="(t,e),(t)->(t)")(
            observed if self.event_dim > 1 else observed[..., None], starts
        )

    def _reach(self, y: Any) -> Any:
        """The longest of `_reaches`: an int where that is known now."""
        if not self.order or self.unbroken or self._known_complete(y):
            return 0
        with jax.ensure_compile_time_eval():
            longest = self._reaches(y).max()
        return int(longest) if validation.is_concrete(longest) else longest

    def _form(self, y: Any) -> SwitchingRegression:
        """For answers that cost little more across gaps, or whose shape must be settled before `y` is known."""
        reach = self._reach(y)
        return self._plain() if isinstance(reach, int) and not reach else self._across_gaps()

    def _answer(self, query: str, y: Any, *key: Array, frequent: bool = False) -> Any:
        """By the cheapest form that loses nothing. Only a `frequent` query repays compiling one for short gaps."""
        reach = self._reach(y)

        def by(law: SwitchingRegression) -> Callable[[], Any]:
            return lambda: getattr(law, query)(*key, y)

        def within(steps: int, fast: Callable[[], Any], general: Callable[[], Any]) -> Callable[[], Any]:
            if isinstance(reach, int):
                return fast if reach <= steps else general
            return lambda: fast_if(reach <= steps, fast, general)

        with_gaps = by(self._across_gaps())
        if frequent and (short := short_window(self.states, self.order, bool(self.remembered))):
            with_gaps = within(short - self.remembered, by(self._across_gaps(short)), with_gaps)
        return within(0, by(self._plain()), with_gaps)()

    def log_prob(self, value: Any) -> Array:
        return self._answer("log_prob", value, frequent=True)

    def filter(self, y: Any) -> StateProbabilities:
        return self._form(y).filter(y)

    def smooth(self, y: Any) -> StateProbabilities:
        return self._form(y).smooth(y)

    def pairwise(self, y: Any) -> Array:
        return self._answer("pairwise", y)

    def viterbi(self, y: Any) -> Path:
        return self._answer("viterbi", y)

    def one_step(self, y: Any) -> Array:
        return self._form(y).one_step(y)

    def leave_one_out(self, y: Any) -> Array:
        # The form without gaps relies on each value's entering a Gaussian density.
        return self._across_gaps().leave_one_out(y) if self.rounded else self._answer("leave_one_out", y)

    def sample_left_out(self, key: Array, y: Any) -> Array:
        if self.rounded or not isinstance(reach := self._reach(y), int) or reach:
            raise self._unsupported("sample_left_out", "It exists only for values without gaps or rounding.")
        return self._plain().sample_left_out(key, y)

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        return self._form(y).residual_bounds(y)

    def sample_states(self, key: Array, y: Any) -> Array:
        return self._answer("sample_states", y, key)

    def impute(self, key: Array, y: Any) -> Array:
        return self._answer("impute", y, key)

    def replicate(self, key: Array, y: Any) -> Array:
        return self._form(y).replicate(key, y)

    def fresh(self, key: Array, y: Any) -> Array:
        return self._form(y).fresh(key, y)

    def predicted_probs(self, y: Any) -> Array:
        return self._form(y).predicted_probs(y)

    def continuation(self, y: Any, rows: Array) -> Any:
        return self._form(y).continuation(y, rows)

    def path_posterior(self, y: Any) -> tuple[Array, Array]:
        return self._form(y).path_posterior(y)

    def expectations(self, y: Any) -> tuple[Array, Array, Array]:
        return self._form(y).expectations(y)

    def expected_log_joint(self, expectations: tuple[Array, Array, Array], y: Any) -> Array:
        return self._form(y).expected_log_joint(expectations, y)

    def last_state(self, y: Any) -> Any:
        return self._across_gaps().last_state(y)

    def advance(self, state: Any, y: Any) -> tuple[Any, StateProbabilities]:
        return self._across_gaps().advance(state, y)
