"""Photos or features in, captions out: options, constraints, the model families and evaluation."""
