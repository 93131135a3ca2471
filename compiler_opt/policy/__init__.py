"""Training a policy in rounds of trials, and what its two kinds share."""
