"""A NumPyro model and its data as a function of one vector, and the checks on models that users write."""
