"""Benchmarks that need the checkout. CONTRIBUTING.md lists them."""
