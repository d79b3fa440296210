"""Turns the readings of Frontdesk and a peer into rows of a results table."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from benchmarks.contest.agents import FrontdeskAgent
from benchmarks.figures import Figure

UNITS = {"ms": (1e3, ",.1f"), "s": (1, ".2f"), "MB": (1e-6, ".0f"), "KB": (1e-3, ".1f"), "tokens": (1, ",.0f")}


@dataclass(frozen=True)
class Row:
    """A row of the results table: the key of its reading, its label and its unit."""

    reading: str
    name: str
    unit: str
    max_ratio: str | None = None
    """The target for Frontdesk's value divided by the peer's, such as "1/3" or "0.4"."""


class Comparison(NamedTuple):
    frontdesk_value: float
    peer_name: str
    peer_value: float


def format_amount(value, unit):
    factor, format_spec = UNITS[unit]
    return f"{value * factor:{format_spec}} {unit}"


def build_comparison(values_by_agent):
    """Return the `Comparison` for one reading's `values_by_agent`."""
    (peer_name,) = set(values_by_agent) - {FrontdeskAgent.name}
    return Comparison(values_by_agent[FrontdeskAgent.name], peer_name, values_by_agent[peer_name])


def build_comparison_figure(row, readings, method):
    frontdesk_value, peer_name, peer_value = build_comparison(readings[row.reading])
    target_fields = (
        {"target": f"at most {row.max_ratio}", "is_met": frontdesk_value <= Fraction(row.max_ratio) * peer_value}
        if row.max_ratio
        else {}
    )
    value = f"{format_amount(frontdesk_value, row.unit)} ({frontdesk_value / peer_value:.2f} of the peer's)"
    return Figure(row.name, value, method, f"{peer_name} {format_amount(peer_value, row.unit)}", **target_fields)
