"""The trainer, for encoders and policies: step, loop, checkpoints and devices."""
