"""Point estimates, confidence intervals and significance tests. This package imports no experiment code."""
