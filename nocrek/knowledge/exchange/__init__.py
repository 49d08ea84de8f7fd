"""Entries in files: catalogues that are imported, and exports."""
