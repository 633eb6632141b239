"""Training: data, the guarded loop, checkpoints, and several devices or hosts."""
