"""Builds the model requests for an edited trace and parses their completions, in one module per edit type."""
