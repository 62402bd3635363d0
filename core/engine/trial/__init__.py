"""Trial launches, which run the usual operations on one machine and report on each."""
