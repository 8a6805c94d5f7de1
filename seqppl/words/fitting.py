"""What `seqppl.fit` does with `zoo.WordVectors`."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from seqppl.arguments import require_positive, require_whole
from seqppl.data.text.vocabulary import as_text
from seqppl.infer.plan import Plan
from seqppl.words.factorisation import factorise
from seqppl.words.result import WordVectorFit
from seqppl.words.sgd import default_epochs, train
from seqppl.zoo.word_vectors import WordVectors


def plan_word_vectors(
    model: WordVectors, data: Any, method: str | None, progress: bool, column: Hashable, id: Hashable, time: Hashable
) -> Plan:
    whole = as_text(data, column, id, time)
    text = model.read(whole)
    counts, numbers = pd.Series(text.counts(), text.vocabulary, name="count"), {"words_read": len(whole.words)}

    def by_svd(rng: np.random.Generator) -> WordVectorFit:
        tables, singular_values = factorise(model, text, rng)
        return WordVectorFit(model, counts, tables, {"singular_values": singular_values}, numbers)

    def by_sgd(rng: np.random.Generator, *, epochs: int | None = None, learning_rate: float = 0.025) -> WordVectorFit:
        epochs = default_epochs(model, text.counts()) if epochs is None else require_whole("epochs", epochs, minimum=1)
        require_positive("learning_rate", learning_rate)
        tables, trace = train(model, text, rng, epochs, learning_rate, progress)
        settings = {"epochs": epochs, "learning_rate": learning_rate}
        return WordVectorFit(model, counts, tables, {"trace": trace}, numbers | settings)

    methods: dict[str, Callable[..., WordVectorFit]] = {"svd": by_svd} if model.method == "svd" else {"sgd": by_sgd}
    chosen = model.method if method is None else method
    return Plan(chosen, methods, lambda rng, options: methods[chosen](rng, **options))
