"""From a model and its data to parameter values. Everything here runs in float64, and returns NumPy."""
