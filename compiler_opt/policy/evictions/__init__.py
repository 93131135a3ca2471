"""A policy that makes each eviction decision in place of the heuristic."""
