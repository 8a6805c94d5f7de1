"""The questions that several queries put to a distribution. Each gives arrays with time first."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from seqppl.distributions import SequenceDistribution, StateProbabilities, UnsupportedQuery
from seqppl.kernels.matrices import diagonal
from seqppl.results.asking import Question
from seqppl.runtime.sharing import without_repeats


@dataclass(frozen=True)
class Together:
    """Several questions as one, which share their passes over the data. One that is refused is answered by None."""

    questions: tuple[Question, ...]

    def __call__(self, law: SequenceDistribution, y: Any, key: Any) -> tuple[Any, ...]:
        if len(self.questions) == 1:
            return (self.questions[0](law, y, key),)

        def answer(question: Question) -> Any:
            try:
                return question(law, y, key)
            except UnsupportedQuery:
                return None

        return without_repeats(lambda: tuple(map(answer, self.questions)))


def marginals(result: Any) -> Any:
    """Probabilities, or means and variances."""
    return result.probs if isinstance(result, StateProbabilities) else (result.mean, diagonal(result.cov))


def filtered(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return marginals(law.filter(y))


def smoothed(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return marginals(law.smooth(y))


def path_posterior(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.path_posterior(y)


def occupancy(law: SequenceDistribution, y: Any, key: Any) -> Any:
    """[1, state, column]: the expected number of the column's observed values that come from each state."""
    probs = law.smooth(y)[0]
    seen = ~jnp.isnan(y.reshape(*probs.shape[:-1], -1))
    return (probs.mT @ seen.astype(probs.dtype))[..., None, :, :]


def value_moments(law: SequenceDistribution, y: Any, key: Any) -> Any:
    """The means and variances of `Fit.fitted`, which after the data are those of a forecast."""
    moments = law.fitted_moments(y)
    if law.hidden or not law.provides("predicted_moments"):
        return moments
    try:
        predicted = law.predicted_moments(y)
    except UnsupportedQuery:
        return moments
    scored = ~jnp.isnan(y + jnp.expand_dims(law.one_step(y), tuple(range(1 - law.event_dim, 0))))
    return tuple(jnp.where(scored, *pair) for pair in zip(predicted, moments, strict=True))


def symbol_probs(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.fitted_probs(y)


def predicted_probs(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.predicted_probs(y)


def residual_bounds(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.residual_bounds(y)


def replica(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.replicate(key, y)
