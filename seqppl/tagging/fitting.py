"""What `seqppl.fit` does with a tagger."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from seqppl.arguments import require_positive
from seqppl.data.text.tagged import as_sentences, table_columns
from seqppl.infer.estimate import Estimate
from seqppl.infer.plan import Plan
from seqppl.tagging import methods
from seqppl.tagging.corpus import Corpus
from seqppl.tagging.result import TaggerFit
from seqppl.zoo.tagger import LogLinear, Tagger

# NUTS is the default within both of these, where it takes about a minute at most.
NUTS_PARAMETERS, NUTS_TOKENS = 200, 2000
_LOG_LINEAR: dict[str, Callable[..., Estimate]] = {
    "nuts": methods.sample,
    "svi": methods.approximate,
    "map": methods.posterior_mode,
}
_GENERATIVE: dict[str, Callable[..., Estimate]] = {"map": methods.count}


def plan_tagger(
    model: Tagger,
    data: Any,
    method: str | None,
    progress: bool,
    column: Hashable,
    id: Hashable,
    time: Hashable,
    covariates: Any,
) -> Plan:
    columns = table_columns(data, column, id, time, covariates)
    sentences = as_sentences(data, columns)
    model, matrix = model.prepared_with_matrix(sentences)
    corpus = Corpus.of(model, sentences, matrix)

    available = _LOG_LINEAR if isinstance(model, LogLinear) else _GENERATIVE
    parameters = sum(np.prod(shape) for shape in model.shapes().values())
    small = parameters <= NUTS_PARAMETERS and len(corpus.tags) <= NUTS_TOKENS
    chosen = ("nuts" if small and "nuts" in available else "map") if method is None else method

    def run(rng: np.random.Generator, options: dict[str, Any]) -> TaggerFit:
        if "tolerance" in options:
            require_positive("tolerance", options["tolerance"])
        estimate = available[chosen](methods.Job(model, corpus, rng, progress), **options)
        return TaggerFit(model, corpus, chosen, estimate, columns)

    return Plan(chosen, available, run)
