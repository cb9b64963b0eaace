"""Times relight beside other runtimes. Run `python -m benchmarks --help`."""
