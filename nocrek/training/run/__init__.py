"""A run on Ray Train and DeepSpeed: its workers, checkpoints and logs."""
