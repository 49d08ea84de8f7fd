"""Image decoding and region extractors."""
