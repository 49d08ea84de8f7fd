"""Entries, the files that hold them, and the versioned store."""
