"""`make gpu`: the checks and the benchmarks that need a GPU."""
