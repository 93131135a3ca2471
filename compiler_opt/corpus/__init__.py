"""Reading what to compile: compilation databases, bitcode corpora and sources."""
