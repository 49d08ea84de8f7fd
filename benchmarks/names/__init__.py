"""Measures how well taught names are said. docs/names.md has the results."""
