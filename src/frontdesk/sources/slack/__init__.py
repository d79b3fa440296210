"""Slack, by Socket Mode and by the Events API."""

from frontdesk.sources.slack.settings import SlackSettings
from frontdesk.sources.slack.source import SlackSource

__all__ = ["SlackSettings", "SlackSource"]
