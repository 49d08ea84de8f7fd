"""NOC-REK and its files."""
