"""Prompt construction: chat templates, prefilled traces and generation requests."""
