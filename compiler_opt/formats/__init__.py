"""The files of exports, policies, plans and results. No TensorFlow."""
