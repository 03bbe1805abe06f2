"""Open, plan, run and commit."""
