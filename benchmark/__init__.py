"""Episodio's time and memory, beside other tools' and beside what the codecs and the disk allow."""
