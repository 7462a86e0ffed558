"""What the benchmarks share: inputs, storage, timing and results."""
