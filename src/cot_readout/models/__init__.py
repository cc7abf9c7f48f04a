"""Model loading: checkpoints, weights, content hashes, devices, attention settings and thinking-block delimiters."""
