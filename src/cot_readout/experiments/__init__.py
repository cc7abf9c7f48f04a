"""The experiments, one package each. `base` defines the `Experiment` interface that a new one implements."""
