"""Finds failures that are too rare to sample, and estimates their rate."""
