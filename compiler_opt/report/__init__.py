"""One HTML page from the files that runs leave. No TensorFlow."""
