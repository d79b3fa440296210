"""Reads the steps of CI workflows and task runners. Nothing here executes a repository's code."""
