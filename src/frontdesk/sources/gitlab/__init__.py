"""GitLab."""

from frontdesk.sources.gitlab.source import GitLabSettings, GitLabSource

__all__ = ["GitLabSettings", "GitLabSource"]
