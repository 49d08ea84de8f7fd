"""From region features to captions, for each family of models."""
