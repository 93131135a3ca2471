"""A policy that corrects the spill weights and the priorities of live ranges."""
