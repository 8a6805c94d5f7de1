"""How well vectors tell a word's contexts from noise."""

from typing import Any

import numpy as np
import scipy  # Its submodules load on first use, and stats is slow to.

from seqppl.data.text.vocabulary import Text

_MAX_PAIRS = 200_000
_AT_ONCE = 10_000


def real_and_noise(text: Text, window: int, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Three rows: words, a context of each, and a noise word for each."""
    share = min(1, _MAX_PAIRS / (2 * window * max(len(text.words), 1)))
    parts = [np.stack(text.pairs(distance)) for distance in range(1, window + 1)]
    pairs = np.concatenate([part[:, rng.random(part.shape[1]) < share] for part in parts], 1)
    if not pairs.size:
        raise ValueError("The text has no two known words in one sentence, so there is nothing to score.")
    return np.vstack([np.c_[pairs, pairs[::-1]], rng.choice(len(noise), 2 * pairs.shape[1], p=noise)])


def area_under_curve(vectors: np.ndarray, contexts: np.ndarray, examples: np.ndarray) -> float:
    """The chance that a real pair scores above a noise pair, with ties as halves."""
    parts = np.array_split(examples, -(-examples.shape[1] // _AT_ONCE), axis=1)
    gathered: Any = ((vectors[part[0]], contexts[part[1:]]) for part in parts)
    scores = np.hstack([np.einsum("td,ktd->kt", *pair) for pair in gathered])
    count = scores.shape[1]
    return float((scipy.stats.rankdata(scores.ravel().astype(float))[:count].mean() - (count + 1) / 2) / count)
