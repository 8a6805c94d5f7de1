"""Saved fits: one container and one codec for every kind, and the migrations of old files."""
