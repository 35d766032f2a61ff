"""Teachers: the policies to distil."""
