"""Experimental conditions: pure functions that edit a reasoning trace, for example by replacing its final result."""
