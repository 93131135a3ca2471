"""Tables of encodings, from code or from traces. No TensorFlow."""
