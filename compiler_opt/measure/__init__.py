"""Measuring what a policy does: to the cost, and to a real run. No TensorFlow."""
