"""Annotation readers, held-out splits and shards."""
