"""Chooses the entries that each caption may and must say: required words, then names, then retrieved words."""
