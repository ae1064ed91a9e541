"""The parts of benchmark.py. Each table is a module with LEGEND, COLUMNS, `parts` and `rows`."""
