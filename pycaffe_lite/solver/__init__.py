"""Training: update rules, rates, tests and snapshots."""
