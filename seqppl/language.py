"""Where `seqppl.fit` sends taggers and word vectors. Their packages are imported only when one is fitted."""

import warnings
from typing import Any

from seqppl.results import FitWarning, diagnostics
from seqppl.zoo.tagger import Tagger
from seqppl.zoo.word_vectors import WordVectors

LANGUAGE_MODELS = (Tagger, WordVectors)


def fit_language(model: Any, data: Any, sizes: dict[str, int], optional: dict[str, Any], **options: Any) -> Any:
    """`optional` holds arguments of `fit` that these models may lack, each None unless it was given."""
    options |= {name: value for name, value in optional.items() if value is not None}
    result: Any
    if isinstance(model, Tagger):
        from seqppl.tagging.fitting import fit_tagger

        result = fit_tagger(model, data, sizes=sizes, **options)
    else:
        from seqppl.words.fitting import fit_words

        result = fit_words(model, data, **options)
    if result.problems:
        warnings.warn(diagnostics.warning_text(result.problems), FitWarning, stacklevel=3)
    return result


def refuse_language(model: Any) -> None:
    if isinstance(model, LANGUAGE_MODELS):
        check = "accuracy or log_score" if isinstance(model, Tagger) else "auc"
        raise TypeError(f"{model} makes no forecasts. Fit it, and pass held-out sentences to the fit's {check}.")
