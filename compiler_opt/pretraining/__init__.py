"""Pretraining the encoder: its runs, its task, evaluation and warm starts."""
