import jax
import matplotlib.pyplot as plt
import pytest


@pytest.fixture
def fresh_start(tmp_path, monkeypatch):
    """An empty working folder for an example, and nothing of it left for the next."""
    monkeypatch.chdir(tmp_path)
    double_precision = jax.config.jax_enable_x64
    yield
    jax.config.update("jax_enable_x64", double_precision)
    plt.close("all")
