"""Definitions from Wiktionary."""
