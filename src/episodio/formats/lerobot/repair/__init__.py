"""Reading a dataset by its data files and videos, where the metadata is missing, cut short or stale."""
