"""Markov chain Monte Carlo: NUTS, the weights of rival modes, PMMH and checkpoints."""
