"""Finding photo files, and decoding them as a viewer would."""
