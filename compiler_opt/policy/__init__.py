"""Eviction policies: the network, imitation, and improvement in the compiler."""
