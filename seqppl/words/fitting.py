"""What `seqppl.fit` does with `zoo.WordVectors`."""

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
import pandas as pd

from seqppl.arguments import require_positive, require_whole
from seqppl.data.text.vocabulary import as_text
from seqppl.runtime.isolation import one_blas_thread
from seqppl.runtime.placement import host_device
from seqppl.words.descent import default_epochs, descend
from seqppl.words.factorisation import factorise
from seqppl.words.result import WordVectorFit
from seqppl.zoo.word_vectors import WordVectors


def fit_words(
    model: WordVectors,
    data: Any,
    *,
    method: str | None,
    seed: int,
    progress: bool,
    column: Hashable = None,
    id: Hashable = None,
    time: Hashable = None,
    **options: Any,
) -> WordVectorFit:
    own, accepted = ("svd", ()) if model.kind == "svd" else ("sgd", ("epochs", "learning_rate"))
    if method not in (None, own):
        raise ValueError(f"{model} is fitted by method={own!r} alone; got {method!r}. Leave method out.")
    for name in options.keys() - accepted:
        raise TypeError(
            f"fit has no option {name!r} for {model}. Its own options are: {', '.join(accepted) or 'none'}."
        )
    require_whole("seed", seed, minimum=0)
    require_whole("epochs", options.get("epochs", 1), minimum=1)
    require_positive("learning_rate", options.setdefault("learning_rate", 0.025))

    whole = as_text(data, column, id, time)
    text, rng = model.read(whole), np.random.default_rng(seed)
    counts = pd.Series(text.counts(), text.vocabulary, name="count")
    numbers = {"words_read": len(whole.words)}
    if model.kind == "svd":
        with one_blas_thread:
            tables, singular_values = factorise(model, text, rng)
        return WordVectorFit(model, counts, tables._asdict(), {"singular_values": singular_values}, numbers)
    options.setdefault("epochs", default_epochs(model, text.counts()))
    with jax.default_device(host_device()):
        tables, trace = descend(model, text, rng, progress=progress, **options)
    return WordVectorFit(model, counts, tables._asdict(), {"trace": trace}, numbers | options)
