"""Default priors, the scales that they take from the data, and what `priors=` and `fixed=` do to them."""
