"""Constrained beam search and rendering."""
