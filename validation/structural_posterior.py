"""The `Structural` study again, with no sampler and no Kalman filter: python validation/structural_posterior.py

The posterior comes from weighting prior draws by a dense Gaussian likelihood. On the study's own data sets, its ranks
should be those of the fits. It is cheap enough to test the simulations on twenty times as many.
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np
from calibration import ROOT, STUDIES
from scipy.linalg import block_diag, null_space
from scipy.special import softmax

from seqppl.density.target import constrain
from seqppl.testing import ranks
from seqppl.testing.calibration import _BLOCK, _Study, _target

NAMES = ("level_sd", "slope_sd", "seasonal_sd", "observation_sd")
PRIOR_SCALES = np.array([1.5, 0.5, 0.5, 1.5])  # in units of the data's typical step
PROPOSALS, REPLICATIONS = 40_000, 4_000


def contrasts(observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The combinations of the data that the first state cannot move, and each noise's part in their covariance."""
    transition = block_diag([[1, 1], [0, 1]], [[-1, -1, -1], [1, 0, 0], [0, 1, 0]])
    time = np.arange(len(observed))
    response = np.array([[1, 0, 1, 0, 0] @ np.linalg.matrix_power(transition, t) for t in time])
    lags = time[:, None] - time[1:]
    loadings = [np.where(lags >= 0, response[lags, k], 0) for k in range(3)] + [np.eye(len(time))]
    basis = null_space(response[observed].T).T
    return basis, np.array([(part := basis @ each[observed]) @ part.T for each in loadings])


def main(stored: Path = ROOT / "build" / "calibration" / "structural.jsonl") -> None:
    model, data, seed, _ = STUDIES["structural"]
    observed, rng = ~np.isnan(data), np.random.default_rng(0)
    with jax.enable_x64(True):
        model = model.prepared(data)
        study = _Study(model, model.read(data), seed, 99, {})
        blocks = [study.block(number) for number in range(REPLICATIONS // _BLOCK)]
        truths = constrain(_target(blocks[0].prior), np.vstack([block.truths for block in blocks]))
    basis, parts = contrasts(observed)
    sets = np.vstack([block.simulated.reshape(_BLOCK, -1) for block in blocks])[:, observed] @ basis.T
    proposals = np.abs(rng.normal(0, PRIOR_SCALES * model.scales["step"], (PROPOSALS, 4)))
    covariances = np.tensordot(proposals**2, parts, 1)
    precisions, volumes = np.linalg.inv(covariances).reshape(PROPOSALS, -1), np.linalg.slogdet(covariances)[1]

    truth, below = np.column_stack([truths[name] for name in NAMES]), []
    for rows in np.split(np.arange(REPLICATIONS), REPLICATIONS // _BLOCK):
        squares = (sets[rows, :, None] * sets[rows, None]).reshape(_BLOCK, -1)
        weights = softmax(-(squares @ precisions.T + volumes) / 2, 1)
        below.append(np.einsum("rp,rpk->rk", weights, proposals < truth[rows, None]))
    exact = np.minimum(100 * np.vstack(below), 99).astype(int)
    fitted = np.array([[json.loads(line)["ranks"][name] for name in NAMES] for line in stored.open().readlines()[1:]])
    for name, ours, theirs in zip(NAMES, fitted.T, exact.T, strict=True):
        apart = ours - theirs[: len(ours)]
        print(
            f"{name}: fitted less exact ranks {apart.mean():.2f} +- {apart.std() / len(apart) ** 0.5:.2f}; p of the "
            f"exact ranks {ranks.p_value(theirs[: len(ours)], 99):.3f}, and of all {REPLICATIONS:,} "
            f"{ranks.p_value(theirs, 99):.3f}"
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
