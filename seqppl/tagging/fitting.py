"""What `seqppl.fit` does with a tagger."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from seqppl.arguments import options_for, require_choice, require_positive, require_sizes
from seqppl.data.text.tagged import as_sentences, table_columns
from seqppl.infer.estimate import Estimate
from seqppl.runtime.isolation import one_blas_thread
from seqppl.runtime.placement import on_host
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


def fit_tagger(
    model: Tagger,
    data: Any,
    *,
    method: str | None,
    seed: int,
    progress: bool,
    sizes: dict[str, int],
    column: Hashable = None,
    id: Hashable = None,
    time: Hashable = None,
    covariates: Any = (),
    **options: Any,
) -> TaggerFit:
    if method is not None:
        require_choice(f"For {type(model).__name__}, method", method, model.methods)
    require_sizes(sizes | {"seed": seed} | options)
    if "tolerance" in options:
        require_positive("tolerance", options["tolerance"])
    columns = table_columns(data, column, id, time, covariates)
    sentences = as_sentences(data, columns)
    model, matrix = model.prepared_with_matrix(sentences)
    corpus = Corpus.of(model, sentences, matrix)

    parameters = sum(np.prod(shape) for shape in model.shapes().values())
    small = parameters <= NUTS_PARAMETERS and len(corpus.tags) <= NUTS_TOKENS
    method = method or ("nuts" if small and "nuts" in model.methods else "map")
    run = _LOG_LINEAR[method] if isinstance(model, LogLinear) else methods.count
    options = options_for(run, sizes, options, f"{model} by method={method!r}")
    with on_host(), one_blas_thread:
        job = methods.Job(model, corpus, np.random.default_rng(seed), progress)
        estimate = run(job, **options)
    return TaggerFit(model, corpus, method, estimate, columns)
