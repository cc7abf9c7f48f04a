"""Runs jobs on a backend, locally or on Ray, and stores their results."""
