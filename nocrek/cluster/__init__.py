"""What a Ray cluster can offer, and whether it is set up rightly."""
