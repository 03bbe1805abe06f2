"""Pure steps from episode to episode."""
