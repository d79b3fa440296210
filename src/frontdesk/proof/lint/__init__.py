"""Runs the linters of a repository on a commit, and reports the findings that the base does not have."""
