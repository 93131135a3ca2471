"""The encoder, its heads and their losses."""
