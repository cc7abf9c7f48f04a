"""Stores a run's results in a directory. Summaries, reports and exports are computed from it without the model.

directory   Chooses a directory's name, and locks the directory for writing
store       The SQLite file
metadata    The identity, settings and scope that are stored beside the records
migrations  Upgrades a run from an earlier release in memory
reader      Opens a run for reading
"""
