"""nocrek knowledge, and its actions."""
