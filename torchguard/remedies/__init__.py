"""Repairs, each with its own check."""
