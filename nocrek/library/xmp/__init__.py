"""XMP sidecars: what nocrek writes into them, and what they take over from the photo."""
