"""The functions that the episodio package exports."""
