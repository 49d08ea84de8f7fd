"""Entries as one model sees them: their keys, held in segments and kept in step with the store."""
