"""The setup agent: finds a repository's setup, check and lint commands where detection does not."""
