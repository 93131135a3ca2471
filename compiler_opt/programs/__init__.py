"""Building, measuring and tuning a whole program, by its own commands."""
