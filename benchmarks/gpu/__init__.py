"""Checks and times the CUDA path, with only torch, transformers and SciPy."""
