"""What a dataset is, whatever its format."""
