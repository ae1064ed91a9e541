"""What a run writes: checkpoints, statistics and the console."""
