"""The tables and the figure of the two papers."""
