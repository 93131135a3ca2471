"""Measures what an encoder is worth, on tasks that it was not trained for."""
