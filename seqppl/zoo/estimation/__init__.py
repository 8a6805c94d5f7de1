"""What fitting needs besides a model's equations: input checks, starting values, M-steps and closed forms."""
