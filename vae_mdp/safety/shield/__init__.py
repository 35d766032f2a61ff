"""Shields: what they decide, and the search for one."""
