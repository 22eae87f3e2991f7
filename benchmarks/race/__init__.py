"""Our HMC against the fastest peers. `python -m benchmarks.race --help` says how to run it."""
