"""Parses slash commands, Ticket references and budget amounts."""

import re

from msgspec import Struct

from frontdesk.core.budget import BudgetLimits
from frontdesk.core.intent import strip_leading_mentions
from frontdesk.core.mandates import MAX_ATTEMPTS

COMMAND_NAMES = ("status", "ask", "plan", "attempts", "stop", "resume", "approve", "reject", "close", "budget")
_COMMAND = re.compile(rf"/({'|'.join(COMMAND_NAMES)})(?![\w/.-])\s*", re.I | re.A)
# A path such as /api/export or /setup.py is not a command.
_COMMAND_WORD = re.compile(r"\s*(/[A-Za-z][\w-]*)(?:\s|\Z)")
# A separator that a digit follows directly, as in "2,50", is part of a number and does not end a Ticket id.
_TICKET_ID = re.compile(r"(#?)(\d{1,15})(?:[:,：，]*\s[\s:,：，]*|[:,：，]++(?!\d)|[.。!！]?\Z)")
_AMOUNT = re.compile(
    r"\s*(?P<currency>\$)?(?P<value>(?:[1-9]\d{0,2}(?:,\d{3}){1,4}|[1-9]\d{0,14}|0)(?:\.\d{1,6})?)"
    r"(?:\s*(?P<unit>steps?|tokens?|minutes?|min|usd|dollars?))?(?:\s+|\Z)",
    re.I | re.A,
)
_LIMIT_BY_UNIT_INITIAL = frozendict(s="steps", t="tokens", m="seconds", u="cost", d="cost")


class SlashCommand(Struct, frozen=True):
    """A parsed command such as `/stop 3`."""

    name: str
    ticket_id: int | None
    text_after_id: str
    """The text after the Ticket id."""
    argument_text: str
    """The text after the command name."""

    @property
    def opens_ticket(self) -> bool:
        return self.name in ("plan", "attempts")

    @property
    def attempt_count(self) -> int | None:
        """The N of `/attempts N TEXT`. None for another command, or if N or TEXT is missing or N is out of range."""
        is_complete = self.name == "attempts" and self.text_after_id and not self.argument_text.startswith("#")
        return self.ticket_id if is_complete and self.ticket_id in range(1, MAX_ATTEMPTS + 1) else None


def parse_command(text: str) -> SlashCommand | None:
    """Parse the slash command at the start of `text`, after any mentions. Return None if there is none."""
    text = strip_leading_mentions(text)
    if not (name_match := _COMMAND.match(text)):
        return None
    argument_text = text[name_match.end() :].strip()
    id_match = _TICKET_ID.match(argument_text)
    if not id_match or (not id_match[1] and _has_unit(argument_text)):
        return SlashCommand(name_match[1].lower(), None, argument_text, argument_text)
    return SlashCommand(name_match[1].lower(), int(id_match[2]), argument_text[id_match.end() :], argument_text)


def find_command_word(text: str) -> str | None:
    """Return the first word of `text` if it has the form of a command, whether or not that command exists."""
    word_match = _COMMAND_WORD.match(text)
    return word_match[1] if word_match else None


def parse_ticket_reference(text: str) -> int | None:
    """Return the Ticket id of a leading reference such as "#3", or None."""
    id_match = _TICKET_ID.match(strip_leading_mentions(text))
    return int(id_match[2]) if id_match and id_match[1] else None


def parse_ticket_ids(text: str) -> list[int] | None:
    """Parse a list such as "3 4" or "#3, #4". Return None if `text` contains anything else."""
    id_matches = [re.fullmatch(r"#?([0-9]{1,15})", word) for word in re.findall(r"[^\s,，]+", text.rstrip(".。"))]
    return [int(id_match[1]) for id_match in id_matches if id_match] if all(id_matches) else None


def parse_budget_amounts(text: str) -> BudgetLimits | None:
    """Parse amounts such as "$5 100 steps", where a bare number is dollars.

    Return None if `text` contains anything else or is ambiguous: a comma that does not group thousands, a unit that
    occurs twice, "$" with another unit, or a fraction of a step or token.
    """
    amounts: dict[str, float] = {}
    position = 0
    while amount := _AMOUNT.match(text, position):
        limit_name = _LIMIT_BY_UNIT_INITIAL[(amount["unit"] or "usd").lower()[0]]
        if limit_name in amounts or (amount["currency"] and limit_name != "cost"):
            return None
        if limit_name in ("steps", "tokens") and "." in amount["value"]:
            return None
        amounts[limit_name], position = float(amount["value"].replace(",", "")), amount.end()
    if position != len(text):
        return None
    return BudgetLimits(
        steps=int(amounts.get("steps", 0)),
        tokens=int(amounts.get("tokens", 0)),
        cost=amounts.get("cost", 0.0),
        seconds=amounts.get("seconds", 0.0) * 60,
    )


def _has_unit(text: str) -> bool:
    amount = _AMOUNT.match(text)
    return bool(amount and amount["unit"] and parse_budget_amounts(text))
