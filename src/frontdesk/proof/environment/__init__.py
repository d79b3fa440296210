"""Decides whether a repository's commands work on its base commit, and names what they lack."""
