"""Networks from other libraries and for other runtimes. Each module loads its library when it is imported."""
