"""GitHub and GitHub Enterprise."""

from frontdesk.sources.github.source import GitHubSettings, GitHubSource

__all__ = ["GitHubSettings", "GitHubSource"]
