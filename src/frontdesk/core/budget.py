"""The lifetime budget of a Ticket: limits, usage and the checks that compare them."""

from msgspec import Struct

from frontdesk.core.routes import ModelCall
from frontdesk.utils.text import format_cost

# Only this many final steps of the budget are divided among the escalation levels, and level 0 gets all earlier ones.
# A strong model needs about 30 steps, and a cheap one many more.
_ESCALATION_STEP_COUNT = 120
DAILY_CAP_PREFIX = "The desk's daily cap"
"""Starts the stored summary of an outcome that the daily cap caused."""


class BudgetLimits(Struct, frozen=True):
    """The maximum steps, tokens, US dollars and working seconds of a Ticket."""

    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0

    def __add__(self, increase: BudgetLimits) -> BudgetLimits:
        return BudgetLimits(
            self.steps + increase.steps,
            self.tokens + increase.tokens,
            self.cost + increase.cost,
            self.seconds + increase.seconds,
        )


class BudgetUsage(Struct):
    """The steps, tokens, US dollars and working seconds that a Ticket has used."""

    steps: int = 0
    """The number of model calls, including failed calls."""
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    """The cost that counts against the limit, including `assumed_cost`. Users are shown `known_cost`."""
    assumed_cost: float = 0.0
    unpriced: int = 0
    """The number of calls whose price is unknown."""
    seconds: float = 0.0

    def add_call(self, call: ModelCall) -> None:
        """Add one step, and the tokens and cost of `call`."""
        self.steps += 1
        self.input_tokens += call.usage.input
        self.cached_tokens += call.usage.cached
        self.output_tokens += call.usage.output
        self.cost += call.counted_cost
        self.assumed_cost += call.assumed_cost
        if call.cost is None and call.usage.input > 0:
            self.unpriced += 1

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def known_cost(self) -> float | None:
        """The cost in US dollars, or None if any call has an unknown price."""
        return None if self.unpriced else self.cost


def describe_exceeded_limit(spent: BudgetUsage, limits: BudgetLimits, in_flight_call_count: int = 0) -> str | None:
    """Return a message that names the first exhausted limit, or None if another model call is allowed.

    `in_flight_call_count` is the number of calls that have started and are not yet counted in `spent`.
    """
    if spent.steps + in_flight_call_count >= limits.steps:
        return f"The budget of {limits.steps:,} steps is spent."
    if spent.cost >= limits.cost:
        return f"The budget of {format_cost(limits.cost)} is spent.{describe_assumed_cost(spent.assumed_cost)}"
    if spent.tokens >= limits.tokens:
        return f"The budget of {limits.tokens:,} tokens is spent."
    if spent.seconds >= limits.seconds:
        return f"The budget of {limits.seconds / 60:g} minutes of work is spent."
    return None


def describe_assumed_cost(cost: float) -> str:
    """Return the suffix of a cost limit message that explains the assumed `cost`, or "" if `cost` is 0."""
    if not cost:
        return ""
    return f" {format_cost(cost)} of that is assumed, for a model with no known price: set its prices under [models]."


def compute_budget_fraction(spent: BudgetUsage, limits: BudgetLimits) -> float:
    """Return the largest used fraction of any of `limits`, for escalation. 1 means that a limit is exhausted."""
    escalation_steps = min(limits.steps, _ESCALATION_STEP_COUNT)
    return max(
        (spent.steps - (limits.steps - escalation_steps)) / escalation_steps,
        spent.cost / limits.cost,
        spent.tokens / limits.tokens,
        spent.seconds / limits.seconds,
    )
