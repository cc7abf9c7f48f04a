"""Repeats one audit over training checkpoints, or over several models."""
