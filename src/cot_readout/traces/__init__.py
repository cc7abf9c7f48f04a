"""Splits a model's output into reasoning trace and final answer, and parses the trace into steps and equations."""
