"""The code that all experiments share: the `Experiment` interface, the `Run` API, and comparisons of runs."""
