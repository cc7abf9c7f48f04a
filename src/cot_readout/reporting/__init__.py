"""Renders `Report` objects to the terminal, HTML, plots, Markdown and LaTeX, independently of any experiment."""
