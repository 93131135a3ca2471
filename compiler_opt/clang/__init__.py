"""Finding and running clang, with our plugin and a policy in it. No TensorFlow."""
