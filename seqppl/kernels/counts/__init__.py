"""Inference for counts and binary values whose log-mean or log-odds is the output of a linear-Gaussian system.

Each observation is stood in for by a Gaussian site, which gives a Gaussian law of the whole path (`approximation`).
What that leaves out is integrated by quadrature if there is one state (`one_state`), and by importance sampling
otherwise (`importance`).
"""
