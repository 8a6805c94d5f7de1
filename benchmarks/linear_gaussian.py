"""Linear-Gaussian systems, beside dynamax and statsmodels."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.linear_gaussian_ssm.inference import lgssm_filter, make_lgssm_params
from scipy.linalg import block_diag
from statsmodels.tsa.statespace.mlemodel import MLEModel
from statsmodels.tsa.statespace.structural import UnobservedComponents
from timing import Result, gradient_of, in_turns, require_agreement, worst

from seqppl.distributions import DiffuseLinearGaussian, LinearGaussian
from seqppl.distributions.linear_gaussian import Diagonal


class Work(NamedTuple):
    name: str
    length: int
    target: float  # against dynamax
    parameters: np.ndarray
    # `matrices(parameters, array module)` gives A, Q, C and R. The first state is standard normal.
    matrices: Callable[[Any, Any], tuple[Any, ...]]
    missing: float = 0.0


def structural(
    name: str, length: int, target: float, seasons: int = 0, missing: float = 0.0, loading: float = 1.0
) -> Work:
    """The parameters are the standard deviations: of each component, then of the observation."""
    transition, observation, sds = np.eye(1), loading * np.eye(1), [0.3, 1.0]
    if seasons:
        cycle = np.eye(seasons - 1, k=-1)
        cycle[0] = -1
        transition = block_diag([[1, 1], [0, 1]], cycle)
        observation, sds = np.eye(1, seasons + 1) + np.eye(1, seasons + 1, 2), [0.3, 0.01, 0.1, 1.0]

    def matrices(p: Any, xp: Any) -> tuple[Any, ...]:
        noise = xp.diag(xp.pad(p[:-1] ** 2, (0, len(transition) - len(p) + 1)))
        return transition, noise, observation, p[-1:, None] ** 2

    return Work(name, length, target, np.array(sds), matrices, missing)


def dense(states: int, outputs: int, length: int, target: float, seed: int = 0) -> Work:
    """The parameters are every entry of A and C, and the diagonals of the noises' roots."""
    rng = np.random.default_rng(states + 100 * seed)
    rotation = 0.95 * np.linalg.qr(rng.normal(size=(states, states)))[0]
    parts = rotation.ravel(), np.full(states, 0.3), rng.normal(size=outputs * states), np.ones(outputs)
    ends = np.cumsum([len(part) for part in parts])[:-1]

    def matrices(p: Any, xp: Any) -> tuple[Any, ...]:
        a, q, c, r = xp.split(p, ends)
        return a.reshape(states, states), xp.diag(q**2), c.reshape(outputs, states), xp.diag(r**2)

    return Work(f"LDS ({states}, {outputs})", length, target, np.concatenate(parts), matrices)


LOCAL_LEVEL = structural("Local level", 10_000, 300)
SEASONAL = structural("Linear trend, 12 seasons", 2_000, 5, seasons=12)
# Each row is the worst of these inputs. How soon the gains settle depends on them.
WORKS = [
    [LOCAL_LEVEL, structural("Local level", 10_000, 300, loading=10)],
    [structural("Local level, settling slowly", 10_000, 150, loading=loading) for loading in (0.01, 0.001)],
    [structural("Local level, 10% missing", 10_000, 100, missing=0.1)],
    [dense(4, 2, 5_000, 100, seed) for seed in range(4)],
    [dense(8, 8, 2_000, 30, seed) for seed in range(2)],
    [SEASONAL],
]


class StateSpaceModel(MLEModel):
    def __init__(self, work: Work, y: np.ndarray) -> None:
        states = len(work.matrices(work.parameters, np)[0])
        super().__init__(y, k_states=states, selection=np.eye(states))
        self.ssm.initialize_known(np.zeros(states), np.eye(states))
        self.work = work

    def update(self, params: Any, **options: Any) -> None:
        matrices = self.work.matrices(super().update(params, **options), np)
        for name, matrix in zip(("transition", "state_cov", "design", "obs_cov"), matrices, strict=True):
            self[name] = matrix


def compare(work: Work) -> Iterator[Result]:
    def system(p: Any) -> tuple[Any, ...]:
        matrices = [jnp.asarray(matrix) for matrix in work.matrices(p, jnp)]
        return jnp.zeros(len(matrices[0])), jnp.eye(len(matrices[0])), *matrices

    def ours(p: Any, y: Any) -> Any:
        return LinearGaussian(*system(p), length=work.length).log_prob(y)

    def by_dynamax(p: Any, y: Any) -> Any:
        return lgssm_filter(make_lgssm_params(*system(p)), y).marginal_loglik

    p, name = work.parameters, f"{work.name}, T={work.length:,}"
    full = np.asarray(LinearGaussian(*system(p), length=work.length).sample(jax.random.key(0)))
    y = np.where(np.random.default_rng(0).random((work.length, 1)) < work.missing, np.nan, full)
    own, peer = gradient_of(ours, p, y), gradient_of(by_dynamax, p, full)
    # dynamax has no missing values. It adds 1e-9 to each innovation covariance, which a long random walk magnifies.
    require_agreement((gradient_of(ours, p, full) if work.missing else own)(), peer(), 1e-5)
    yield Result(name, "dynamax", work.target, *in_turns(own, peer))

    model = StateSpaceModel(work, y)

    def by_statsmodels() -> Any:
        return model.loglike(p), model.score(p)

    # statsmodels freezes its gains once they change by less than a tolerance.
    require_agreement(own(), by_statsmodels(), 1e-4)
    yield Result(name, "statsmodels", 5, *in_turns(own, by_statsmodels))


def compare_diffuse(work: Work, **components: Any) -> Result:
    """The likelihood of `zoo.Structural`, beside statsmodels' own model with its exact diffuse start."""

    def ours(p: Any, y: Any) -> Any:
        a, _, c, r = work.matrices(p, jnp)
        start = np.zeros(len(a)), 1e12
        law = DiffuseLinearGaussian(*start, a, Diagonal(p[:-1] ** 2), c, r, length=work.length)
        return law.laid_out(work.length, unbroken=not work.missing).log_prob(y)

    p, y = work.parameters, np.random.default_rng(0).normal(size=(work.length, 1)).cumsum(0)
    # Gaps come after the start, so that both sides take the same values as given.
    y[(np.random.default_rng(1).random(work.length) < work.missing) & (np.arange(work.length) > 60)] = np.nan
    own, model = gradient_of(ours, p, y), UnobservedComponents(y, use_exact_diffuse=True, **components)
    # statsmodels takes variances, with the observation's first.
    variances = np.roll(p, 1) ** 2

    def by_statsmodels() -> Any:
        return model.loglike(variances), model.score(variances)

    given = model.loglikeobs(variances)[: model.k_states].sum()
    value, slopes = by_statsmodels()
    require_agreement(own(), (value - given, 2 * p * np.roll(slopes, -1)), 1e-4)
    return Result(f"{work.name}, diffuse start, T={work.length:,}", "statsmodels", 5, *in_turns(own, by_statsmodels))


def compare_columns(outputs: int, length: int = 500) -> Result:
    """Two factors behind many columns with independent noise, beside the same filter on the full matrix."""
    rng = np.random.default_rng(outputs)
    p, y = (rng.normal(size=(outputs, 2)), rng.uniform(0.5, 2, outputs)), rng.normal(size=(length, outputs))
    y[rng.random(y.shape) < 0.05] = np.nan

    def log_likelihood(noise: Callable[[Any], Any], p: Any, y: Any) -> Any:
        return LinearGaussian(np.zeros(2), 1.0, 0.8 * np.eye(2), np.eye(2), p[0], noise(p[1]), length=length).log_prob(
            y
        )

    sides = [gradient_of(partial(log_likelihood, noise), p, y) for noise in (Diagonal, jnp.diag)]
    require_agreement(*(side() for side in sides))
    return Result(f"LDS (2, {outputs}), 5% missing, T={length}", "no collapse", 10, *in_turns(*sides))


def gradients() -> Iterator[Result]:
    for works in WORKS:
        yield from map(worst, zip(*map(compare, works), strict=True))
    yield compare_diffuse(LOCAL_LEVEL, level="local level")
    for work in (
        SEASONAL,
        structural("Linear trend, 12 seasons, 10% missing", 2_000, 5, seasons=12, missing=0.1),
        structural("Linear trend, 52 seasons", 260, 5, seasons=52),
    ):
        yield compare_diffuse(work, level="local linear trend", seasonal=len(work.matrices(work.parameters, np)[0]) - 1)
    yield compare_columns(30)
