"""Training networks by stochastic gradients."""
