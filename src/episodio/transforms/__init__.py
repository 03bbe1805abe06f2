"""Pure transforms from episode to episode."""
