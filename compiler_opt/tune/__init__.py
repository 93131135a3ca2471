"""Searching for a leaner allocation of one program. No TensorFlow."""
