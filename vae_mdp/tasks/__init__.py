"""Tasks: an environment, its labels and its declared ranges."""
