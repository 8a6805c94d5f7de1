"""Files that earlier releases wrote still open. They are never written again."""

import numpy as np
import pandas as pd
import pytest
import support
from scipy import stats

import seqppl

SAVED = support.ROOT / "tests" / "saved"


def test_a_file_of_format_3_opens_whole():
    fit = seqppl.load(SAVED / "format_3.nc")
    values, covariates = fit.params, fit.data.covariates
    assert not fit.problems and fit.model.priors["noise_sd"].base_dist.scale == 0.5
    assert list(covariates["g"].cat.categories) == ["b", "a"]
    y, design = fit.data.values, np.c_[covariates["x"] - covariates["x"].mean(), covariates["g"] == "a"]
    mean = values["intercept"] + design[1:] @ values["intercept_effect"] + values["coefficients"] * y[:-1]
    expected = stats.norm.logpdf(y[1:], mean, values["noise_sd"]).sum()
    assert fit.log_likelihood == pytest.approx(expected) == fit.log_score().sum()
    ahead = fit.forecast(2, future=pd.DataFrame({"x": [0, 0], "g": ["a", "b"]}))
    assert list(ahead.index.strftime("%F")) == ["2024-12-24", "2024-12-27"]
