"""RLDS, as TensorFlow Datasets stores it."""
