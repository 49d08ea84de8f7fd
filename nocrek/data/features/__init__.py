"""Readers of the region features that other projects publish."""
