"""The basis in which the states of a linear dynamical system are identified."""
