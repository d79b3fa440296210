"""Feishu and Lark, by long connection and by signed, encrypted webhook."""

from frontdesk.sources.feishu.settings import FeishuSettings
from frontdesk.sources.feishu.source import FeishuSource

__all__ = ["FeishuSettings", "FeishuSource"]
