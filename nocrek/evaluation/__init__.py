"""Scores of captions and of names, and the runs that they are measured on."""
