"""Bar charts by day, laid out in percent so that a template can draw them as SVG of any width."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from frontdesk.app.views.dashboard import UsageHistory
from frontdesk.utils.text import format_cost
from frontdesk.web.rendering import format_compact_number

_MAX_SERIES = 6


@dataclass(frozen=True)
class ChartBar:
    """A segment of a stacked bar. Positions and sizes are percentages of the chart."""

    x: float
    y: float
    width: float
    height: float
    color_index: int
    label: str


class LegendEntry(NamedTuple):
    """A series in a chart's legend, with its formatted total."""

    color_index: int
    name: str
    total: str


@dataclass(frozen=True)
class BarChart:
    """A stacked bar chart with one column per day."""

    bars: list[ChartBar]
    legend: list[LegendEntry]
    scale: list[str]
    """Y-axis labels: top, middle and bottom."""
    days: list[str]
    """X-axis labels: the first, middle and last day."""


@dataclass(frozen=True)
class UsageSummary:
    """The totals and charts of the Models page. `charts` is keyed by title."""

    cost: float
    unpriced_call_count: int
    token_count: int
    cache_hit_rate: float | None
    proved_count: int
    charts: dict[str, BarChart]

    @property
    def cost_per_proved(self) -> float | None:
        """Cost divided by proved Tickets, or None if there are none or a price is unknown."""
        return self.cost / self.proved_count if self.proved_count and not self.unpriced_call_count else None


def build_usage_summary(history: UsageHistory) -> UsageSummary:
    """Compute the totals and the daily charts of `history`."""
    days, totals = history.days, history.totals
    daily_totals: dict[date, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    period_totals: defaultdict[str, float] = defaultdict(float)
    for day, _, total in totals:
        for name in ("input", "cached", "output", "priced_cost", "unpriced"):
            daily_totals[day][name] += getattr(total, name)
            period_totals[name] += getattr(total, name)
    cache_hit_points = [
        (day, "", sums["cached"] / sums["input"]) for day, sums in daily_totals.items() if sums["input"]
    ]
    cost_per_proved_points = [
        (day, "", daily_totals[day]["priced_cost"] / proved_count)
        for day, proved_count in history.proved_counts_by_day.items()
        if proved_count and not daily_totals[day]["unpriced"]
    ]
    charts = {
        "Cost by model": build_daily_chart(
            days, ((day, sums.key, sums.priced_cost) for day, _, sums in totals), format_cost
        ),
        "Cost by role": build_daily_chart(
            days, ((day, role, sums.priced_cost) for day, role, sums in totals), format_cost
        ),
        "Tokens by model": build_daily_chart(
            days, ((day, sums.key, sums.input + sums.output) for day, _, sums in totals), format_compact_number
        ),
        "Tokens by role": build_daily_chart(
            days, ((day, role, sums.input + sums.output) for day, role, sums in totals), format_compact_number
        ),
        "Cache hit rate": build_daily_chart(days, cache_hit_points, "{:.0%}".format),
        "Cost per proved Ticket": build_daily_chart(days, cost_per_proved_points, format_cost),
    }
    cache_hit_rate = period_totals["cached"] / period_totals["input"] if period_totals["input"] else None
    token_count = int(period_totals["input"] + period_totals["output"])
    return UsageSummary(
        period_totals["priced_cost"],
        int(period_totals["unpriced"]),
        token_count,
        cache_hit_rate,
        history.total_proved_count,
        charts,
    )


def build_daily_chart(
    days: Sequence[date], points: Iterable[tuple[date, str, float]], format_value: Callable[[float], str]
) -> BarChart:
    """Stack `points`, each a (day, series, value), into one bar for each of `days`.

    With more than `_MAX_SERIES` series, the smallest are summed as "other". `format_value` formats the labels.
    """
    points = [(day, series, value) for day, series, value in points if value > 0 and days[0] <= day <= days[-1]]
    totals: defaultdict[str, float] = defaultdict(float)
    for _, series, value in points:
        totals[series] += value
    ranked_series = [series for series, _ in Counter(totals).most_common()]
    names = (
        sorted(ranked_series)
        if len(ranked_series) <= _MAX_SERIES
        else [*sorted(ranked_series[: _MAX_SERIES - 1]), "other"]
    )
    stacks = {day: [0.0] * len(names) for day in days}
    for day, series, value in points:
        stacks[day][names.index(series) if series in names else -1] += value

    axis_maximum = _round_up_axis_maximum(max(sum(stack) for stack in stacks.values()))
    column_width = 100 / len(days)
    bars = []
    for day_index, (day, stack) in enumerate(stacks.items()):
        y = 100.0
        for color_index, value in enumerate(stack):
            if value:
                height = 100 * value / axis_maximum
                y -= height
                label = " · ".join(filter(None, (_format_day(day), names[color_index], format_value(value))))
                bars.append(
                    ChartBar(column_width * (day_index + 0.18), y, column_width * 0.64, height, color_index, label)
                )
    series_totals = [sum(values) for values in zip(*stacks.values(), strict=True)]
    legend = [LegendEntry(index, name, format_value(series_totals[index])) for index, name in enumerate(names) if name]
    day_labels = [_format_day(days[index]) for index in (0, len(days) // 2, -1)]
    return BarChart(
        bars, legend, [format_value(axis_maximum), format_value(axis_maximum / 2), format_value(0)], day_labels
    )


def _round_up_axis_maximum(value: float) -> float:
    """Return the smallest round number that is at least `value`."""
    if value <= 0:
        return 1
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * unit >= value)


def _format_day(day: date) -> str:
    return f"{day:%b} {day.day}"
