"""What feeds the losses: the order of photos, their batches, and statistics of the training split."""
