"""Real programs that run, by which policies and `tune` are judged."""
