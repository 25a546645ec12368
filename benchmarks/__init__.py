"""Timings of probreg beside its peers. Run `python -m benchmarks`."""
