"""What the report and the preview both show of an episode."""
