"""Timings beside their baselines. docs/results.md has the figures."""
