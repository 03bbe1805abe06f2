"""What each trainer needs of a dataset, as settings of the one pipeline."""
