"""The folders of runs: their files, their config, and the rule for resuming."""
