"""Captions a whole library of photos into a table and sidecars, and does on each run only what is left to do."""
