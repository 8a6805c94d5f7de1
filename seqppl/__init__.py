"""Bayesian sequence models on NumPyro and JAX."""
