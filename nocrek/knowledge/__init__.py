"""Entries, their keys and the versioned store."""
