"""Readers of the files that hold photos' captions and boxes."""
