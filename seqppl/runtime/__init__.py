"""Compiling, the cache of programs, threads, devices and float64. Nothing here knows a model."""
