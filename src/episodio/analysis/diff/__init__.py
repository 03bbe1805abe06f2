"""Comparing two datasets value by value, without the transforms that writers use, so as to catch their faults."""
