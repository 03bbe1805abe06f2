"""Feeding a trainer without converting."""
