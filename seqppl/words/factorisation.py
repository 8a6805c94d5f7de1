"""Word vectors from the SVD of a co-occurrence matrix."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

from seqppl.data.text.vocabulary import Text
from seqppl.words.steps import Tables
from seqppl.zoo.word_vectors import WordVectors

_MAX_DENSE = 500


def co_occurrences(text: Text, window: int) -> sparse.csr_array:
    """How often two words share a window whose size is uniform from 1 to `window`."""
    shape = (len(text.vocabulary),) * 2
    counts = sparse.csr_array(shape)
    for distance in range(1, window + 1):
        pairs = text.pairs(distance)
        counts += sparse.csr_array((np.full(len(pairs[0]), 1 - (distance - 1) / window), pairs), shape)
    return counts + counts.T


def positive_pmi(counts: sparse.csr_array) -> sparse.csr_array:
    """Positive pointwise mutual information: log p(context | word) / p(context as noise), or 0 where that is less."""
    totals, cells = counts.sum(1), counts.tocoo()
    information = np.log(cells.data / totals[cells.row] / WordVectors.noise(totals)[cells.col])
    kept = information > 0
    return sparse.csr_array((information[kept], (cells.row[kept], cells.col[kept])), counts.shape)


def factorise(model: WordVectors, text: Text, rng: np.random.Generator) -> tuple[Tables, np.ndarray]:
    """Tables whose product is the best of its rank, and the singular values, which the two share equally."""
    matrix, size = positive_pmi(co_occurrences(text, model.window)), len(text.vocabulary)
    if size <= max(_MAX_DENSE, 2 * model.dimensions):
        left, values, right = np.linalg.svd(matrix.toarray())
    else:
        left, values, right = svds(matrix, model.dimensions, tol=1e-6, v0=rng.normal(size=size))
    order = np.argsort(-values, kind="stable")[: model.dimensions]
    left, values, right = left[:, order], values[order], right[order].T
    scales = np.sqrt(values) * np.sign(left[np.abs(left).argmax(0), np.arange(len(order))])
    # A word that has no contexts gets zeros, and not the direction of a rounding error.
    left[matrix.sum(1) == 0] = 0
    # There are no more singular values than words.
    spare = (0, model.dimensions - len(order))
    tables = (np.pad(side * scales, ((0, 0), spare)).astype(np.float32) for side in (left, right))
    return Tables(*tables), np.pad(values, spare)
