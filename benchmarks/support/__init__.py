"""What the benchmarks share: data, timing, tables and environments for peers."""
