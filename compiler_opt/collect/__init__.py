"""Collecting a trace from a corpus. No TensorFlow."""
