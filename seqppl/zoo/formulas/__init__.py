"""Covariates and random intercepts on parameters: parsing a formula, its design matrix, and its effects."""
