"""The correlation between the columns' noise."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from seqppl.data import Sequences
from seqppl.zoo.base import Model, Values
from seqppl.zoo.estimation.tables import filled


def correlation_root(model: Model, batch: tuple[int, ...], columns: int) -> Any:
    """The Cholesky factor of the parameter `correlation`, whose default prior is LKJ(2)."""
    if model.given("correlation"):
        return jnp.linalg.cholesky(model.parameter("correlation", dist.LKJ(columns).expand(batch), effects=False))
    root = model.parameter("_correlation_root", dist.LKJCholesky(columns, 2.0).expand(batch), effects=False)
    numpyro.deterministic("correlation", root @ root.mT)
    return root


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """NaN for a singular matrix, which callers look for, where NumPy would raise."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.full(matrix.shape, np.nan) if matrix.ndim == 2 else np.stack([cholesky(one) for one in matrix])


def correlation_site(values: Values) -> Values:
    return {"_correlation_root": cholesky(values["correlation"])} if "correlation" in values else {}


def require_independent_columns(data: Sequences, fix: str) -> None:
    if np.linalg.matrix_rank(np.corrcoef(filled(data).T), rtol=1e-10) < len(data.columns):
        raise ValueError(f"Some column is a linear combination of the others, so their covariance is singular. {fix}")
