"""Benchmarks that need the checkout: `pytest --benchmark`, and the modules compare, sweep and overheads."""
