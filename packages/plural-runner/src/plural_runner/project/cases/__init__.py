"""A Benchmark's `cases`: one Task for each row of a file."""
