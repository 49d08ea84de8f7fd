"""The losses of each family and stage."""
