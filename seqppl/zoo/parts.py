"""The parts of a structural time series, each a small linear-Gaussian system, and the signal that is their sum.

Any parameter may be `TimeVarying`. A matrix that holds no parameter stays a NumPy array, which lets the kernels see it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.scipy.linalg import block_diag

from seqppl.distributions.components import Components, DiffuseComponents, FaintlyPinnedComponents
from seqppl.distributions.linear_gaussian import Diagonal, LinearGaussian
from seqppl.kernels import arma
from seqppl.kernels.gaussian.reduced_form import reduced_form
from seqppl.zoo.formulas.effects import lift


class Part(NamedTuple):
    """x[t] = transition x[t-1] + N(0, diag(variances)), which adds observation . x[t] to the signal."""

    transition: Any
    variances: Any  # of the first states; the others get no noise
    observation: Any
    shown: np.ndarray  # [labelled state, state]
    diffuse: int = 0  # so many first states start diffuse
    stationary_cov: Any = np.zeros((0, 0))  # of the states that do not
    pattern: np.ndarray | None = None  # where a transition that holds parameters may be non-zero
    loadings: Any = np.ones(1)  # what each labelled state is multiplied by in the signal
    silent: int = 0  # so many last labelled states do not enter the signal, and have no loadings
    units: Any = np.ones(1)  # of the diffuse states: roughly, what one unit of each adds to the signal
    whole_period: bool = True  # whether the diffuse states reach the signal alike in every period of some length
    angles: tuple[float, ...] = ()  # by which the first pairs of states turn, if they are waves


def _squares(*sds: Any) -> Any:
    return lift(lambda *sds: jnp.hstack(sds) ** 2, *sds)


def _first(size: int) -> np.ndarray:
    return np.eye(1, size)


def _rotation(angle: Any, xp: Any = np) -> Any:
    cos, sin = xp.cos(angle), xp.sin(angle)
    return xp.array([[cos, sin], [-sin, cos]])


def level(sd: Any) -> Part:
    """level[t] = level[t-1] + N(0, sd)."""
    return Part(np.ones((1, 1)), _squares(sd), np.ones(1), np.ones((1, 1)), diffuse=1)


def linear_trend(level_sd: Any, slope_sd: Any) -> Part:
    """level[t] = level[t-1] + slope[t-1] + N(0, level_sd), and the slope is a random walk."""
    return Part(np.triu(np.ones((2, 2))), _squares(level_sd, slope_sd), _first(2)[0], np.eye(2), diffuse=2, silent=1)


def damped_trend(level_sd: Any, slope_sd: Any, damping: Any) -> Part:
    """The same, but slope[t] = damping slope[t-1] + N(0, slope_sd), which starts stationary."""
    trend = linear_trend(level_sd, slope_sd)
    return trend._replace(
        transition=lift(lambda damping: jnp.array([[1, 1], [0, damping]]), damping),
        diffuse=1,
        stationary_cov=lift(lambda sd, damping: jnp.reshape(sd**2 / (1 - damping**2), (1, 1)), slope_sd, damping),
        pattern=trend.transition != 0,
    )


def dummy_season(period: int, sd: Any) -> Part:
    """The effects of any `period` steps in a row sum to N(0, sd). The state holds all but the oldest of them."""
    transition = np.eye(period - 1, k=-1)
    transition[0] = -1
    return Part(transition, _squares(sd), _first(period - 1)[0], _first(period - 1), diffuse=period - 1)


def trigonometric_season(period: float, harmonics: Sequence[int], sd: Any) -> Part:
    """For each harmonic j, a pair of states that turns by 2 pi j / period. A half turn needs only one state."""
    angles = tuple(2 * np.pi * j / period for j in harmonics if 2 * j < period)
    turns = [*map(_rotation, angles), *[-np.ones((1, 1))] * (len(harmonics) - len(angles))]
    observation = np.hstack([_first(len(turn)) for turn in turns])
    return Part(
        scipy.linalg.block_diag(*turns),
        lift(lambda sd: jnp.full(observation.size, sd**2), sd),
        observation[0],
        observation,
        diffuse=observation.size,
        whole_period=period == int(period),
        angles=angles,
    )


def cycle(sd: Any, period: Any, damping: Any) -> Part:
    """A pair of states that turns by 2 pi / period and shrinks by `damping`. It starts stationary."""
    return Part(
        lift(lambda period, damping: damping * _rotation(2 * np.pi / period, jnp), period, damping),
        _squares(sd, sd),
        _first(2)[0],
        _first(2),
        stationary_cov=lift(lambda sd, damping: sd**2 / (1 - damping**2) * jnp.eye(2), sd, damping),
        pattern=np.ones((2, 2), bool),
    )


def autoregression(order: int, coefficients: Any, sd: Any) -> Part:
    """A stationary autoregression, whose state is its last `order` values."""
    shift = np.eye(order, k=-1)

    def stationary_cov(coefficients: Any, sd: Any) -> Any:
        cov = sd**2 * arma.toeplitz(arma.autocovariances(coefficients, coefficients[:0], order))
        return jnp.where(arma.is_stationary(coefficients), cov, jnp.nan)

    return Part(
        lift(lambda coefficients: shift + _first(order).T * coefficients, coefficients),
        _squares(sd),
        _first(order)[0],
        _first(order),
        stationary_cov=lift(stationary_cov, coefficients, sd),
        pattern=shift + _first(order).T != 0,
    )


def drifting_coefficients(covariates: Any, sds: Any, units: Any) -> Part:
    """Coefficients that are random walks. `units` are the typical sizes of their covariates."""
    identity = np.eye(len(units))
    return Part(
        identity, _squares(sds), covariates, identity, len(units), loadings=covariates, units=units, whole_period=False
    )


class Signal(NamedTuple):
    """observation . x[t] + offset, where x[t] = transition x[t-1] + N(0, diag(variances))."""

    initial_mean: Any
    initial_cov: Any
    transition: Any
    variances: Any  # of the first states
    observation: Any
    offset: Any  # None if there is none
    diffuse: tuple[int, ...]
    pattern: np.ndarray
    shown: np.ndarray  # the labelled states are shown @ x
    terms: tuple[int, ...]  # those of them that enter the signal
    loadings: Any  # what these are multiplied by there
    waves: tuple[tuple[int, float], ...]  # the first state and the angle of each
    plainly_pinned: bool  # whether an observation sees a new diffuse direction clearly or not at all

    def observed(self, sd: Any, length: int) -> LinearGaussian:
        """The law of the signal plus N(0, sd)."""
        law: Any = partial(DiffuseComponents, diffuse=self.diffuse) if self.diffuse else Components
        initial_cov = self.initial_cov
        if not self.plainly_pinned:
            law = partial(FaintlyPinnedComponents, diffuse=self.diffuse, waves=self.waves)
        elif len(self.diffuse) == len(self.pattern):
            initial_cov = initial_cov[0, 0]  # One number tells the kernels that every state is diffuse.
        return law(
            self.initial_mean,
            initial_cov,
            self.transition,
            Diagonal(self.variances),
            lift(lambda row: row[None], self.observation),
            lift(lambda sd: jnp.reshape(sd**2, (1, 1)), sd),
            observation_offset=None if self.offset is None else lift(lambda shift: shift[None], self.offset),
            length=length,
            pattern=self.pattern,
            shown=self.shown,
            terms=self.terms,
            loadings=self.loadings,
        )


def _joined(pieces: Sequence[Any], concrete: Any, traced: Any) -> Any:
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return concrete(*pieces)
    return lift(traced, *pieces)


def _diagonally(blocks: Sequence[Any]) -> Any:
    return _joined(blocks, scipy.linalg.block_diag, block_diag)


def _end_to_end(vectors: Sequence[Any]) -> Any:
    return _joined(vectors, lambda *vectors: np.hstack(vectors), lambda *vectors: jnp.hstack(vectors))


def _plainly_pinned(parts: Sequence[Part]) -> bool:
    if not all(part.whole_period for part in parts):
        return False
    # Of a damped trend, only the level is diffuse.
    blocks = [np.eye(part.diffuse) if part.pattern is not None else part.transition for part in parts]
    row = np.hstack([part.observation[: part.diffuse] for part in parts])
    return not len(row) or reduced_form(scipy.linalg.block_diag(*blocks), row) is not None


def _leading(sizes: Sequence[int], counts: Sequence[int]) -> tuple[int, ...]:
    """The places of the first `counts` entries of blocks that lie end to end."""
    leads = np.hstack([np.arange(size) < count for size, count in zip(sizes, counts, strict=True)])
    return tuple(np.flatnonzero(leads).tolist())


def compose(parts: Sequence[Part], offset: Any, start: Any, diffuse_sd: Any) -> Signal:
    """The sum of the parts. The first state starts at `start`, and `diffuse_sd` is on the signal's scale."""
    starts = [((diffuse_sd / part.units) ** 2 * np.eye(part.diffuse), part.stationary_cov) for part in parts]
    labels, sizes = zip(*(part.shown.shape for part in parts), strict=True)
    variances = [
        lift(lambda own, size=size: jnp.pad(own, (0, size - len(own))), part.variances)
        for part, size in zip(parts[:-1], sizes, strict=False)
    ]
    return Signal(
        initial_mean=start * _first(sum(sizes))[0],
        initial_cov=_diagonally([cov for own in starts for cov in own]),
        transition=_diagonally([part.transition for part in parts]),
        variances=_end_to_end([*variances, parts[-1].variances]),
        observation=_end_to_end([part.observation for part in parts]),
        offset=offset,
        diffuse=_leading(sizes, [part.diffuse for part in parts]),
        pattern=_diagonally([part.transition != 0 if part.pattern is None else part.pattern for part in parts]),
        shown=_diagonally([part.shown for part in parts]),
        terms=_leading(labels, [len(part.shown) - part.silent for part in parts]),
        loadings=_end_to_end([part.loadings for part in parts]),
        waves=tuple(
            (sum(sizes[:number]) + 2 * k, angle)
            for number, part in enumerate(parts)
            for k, angle in enumerate(part.angles)
        ),
        plainly_pinned=_plainly_pinned(parts),
    )
