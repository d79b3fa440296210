"""Rules that classify a message by its wording: commands and acknowledgements."""

import re
from typing import Literal

from frontdesk.core.triggers import Trigger

_MENTIONS = re.compile(r"\s*(?:(?:@[^\s,:，：]+|<@[^>\s]+>)[\s,:，：]*){0,10}")
_REVIEW_COMMAND = re.compile(r"/review(?![\w/.-])", re.I | re.A)
_VERIFY_COMMAND = re.compile(r"/verify(?![\w/.-])", re.I | re.A)
_TICKET_OPENING_COMMAND = re.compile(r"/(?:plan|attempts)(?![\w/.-])", re.I | re.A)
_THANKS = r"\b(?:thanks?(?: you)?(?: a lot| so much| very much)?|thx|ty|cheers)\b|谢谢你?|多谢|感谢|辛苦了?|🙏"
_ASSENT = (
    r"\b(?:ok(?:ay)?|great|nice|cool|perfect|awesome|lgtm|got it|looks good|good job)\b|\+1|好的?|收到|太好了"
    r"|[👍👌✅🎉❤🙂😊👏🚀]"
)
# Only listed symbols are ignored: any other, such as a thumbs-down, may be an objection.
_SEPARATOR = r"[\s.,!~，。！、～\ufe0f\U0001f3fb-\U0001f3ff]|[🎉❤🙂😊]|:-?\)|@[\w.-]+"
_ACKNOWLEDGEMENT = re.compile(rf"(?:{_THANKS}|{_ASSENT}|{_SEPARATOR})*+", re.I | re.A)
_ONLY_THANKS = re.compile(rf"(?:{_THANKS}|{_SEPARATOR})*+", re.I | re.A)


def strip_leading_mentions(text: str) -> str:
    """Return `text` without its leading mentions."""
    mentions = _MENTIONS.match(text)
    return text[mentions.end() :] if mentions else text


def is_review_command(text: str) -> bool:
    """Return whether `text` begins with /review, after any mentions."""
    return bool(_REVIEW_COMMAND.match(strip_leading_mentions(text)))


def is_verify_command(text: str) -> bool:
    """Return whether `text` begins with /verify, after any mentions."""
    return bool(_VERIFY_COMMAND.match(strip_leading_mentions(text)))


def is_ticket_opening_command(text: str) -> bool:
    """Return whether `text` begins with /plan or /attempts, after any mentions."""
    return bool(_TICKET_OPENING_COMMAND.match(strip_leading_mentions(text)))


def infer_purpose(trigger: Trigger) -> Literal["change", "review"]:
    """Return "review" if `trigger` is on a pull request and has the intent `review`, /review or /verify."""
    is_review = trigger.intent == "review" or is_review_command(trigger.text) or is_verify_command(trigger.text)
    return "review" if trigger.pull and is_review else "change"


def is_acknowledgement(text: str, *, after_question: bool = False) -> bool:
    """Return whether `text` is only thanks or assent. With `after_question`, assent is an answer instead."""
    if len(text) >= 200:
        return False
    phrase_pattern, message_pattern = (
        (_THANKS, _ONLY_THANKS) if after_question else (f"{_THANKS}|{_ASSENT}", _ACKNOWLEDGEMENT)
    )
    return bool(re.search(phrase_pattern, text, re.I | re.A) and message_pattern.fullmatch(text))
