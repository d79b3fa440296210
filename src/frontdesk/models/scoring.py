"""Scores how well a model suits a job kind. No model is called."""

import math
from collections.abc import Mapping

from msgspec import Struct

from frontdesk.core.usage import FeedbackTally
from frontdesk.models.catalog_entries import ModelEntry

NUMERIC_ATTRIBUTES = ("strength", "speed", "thrift", "context_window")
_FAST_TAG_PENALTY = -2.0
_UNSTABLE_TAG_PENALTY = -4.0
_MIN_FEEDBACK_TRIALS = 3


class JobKind(Struct, frozen=True):
    """A category of job, with the weights that score models for it."""

    name: str
    weights: Mapping[str, float]
    """Weights by numeric attribute or by tag. A tag has the value 1 if the model has it, else 0."""
    required_tag: str | None = None
    """The tag without which a model does not qualify."""


BUILTIN_JOB_KINDS = (
    JobKind(
        "reasoning", {"reasoning": 3, "strength": 2, "coding": 0.3, "context_window": 4e-6}, required_tag="reasoning"
    ),
    JobKind("coding", {"coding": 3, "strength": 2.5, "long_context": 0.3, "reasoning": -0.5}, required_tag="coding"),
    JobKind("longcontext", {"context_window": 2e-5, "strength": 0.5, "coding": 0.3}, required_tag="long_context"),
    JobKind("fast", {"speed": 3, "thrift": 1.5, "strength": 0.3}),
    JobKind("general", {"strength": 2, "speed": 0.6, "thrift": 0.3, "coding": 0.3, "reasoning": -2}),
)


class ModelScore(Struct, frozen=True):
    """A model's total score, and the nonzero terms that add up to it."""

    model: str
    score: float
    breakdown: dict[str, float]


def score_model(model: str, entry: ModelEntry, kind: JobKind, tally: FeedbackTally | None = None) -> ModelScore:
    """Score `entry` for `kind`: its weighted attributes and tags, penalties, and the feedback in `tally`."""
    terms = {
        term: weight * (getattr(entry, term) if term in NUMERIC_ATTRIBUTES else term in entry.tags)
        for term, weight in kind.weights.items()
    }
    if "fast" in entry.tags and kind.name != "fast":
        terms["fast"] = terms.get("fast", 0) + _FAST_TAG_PENALTY
    if "unstable" in entry.tags:
        terms["unstable"] = terms.get("unstable", 0) + _UNSTABLE_TAG_PENALTY
    if tally and tally.trials >= _MIN_FEEDBACK_TRIALS:
        terms["feedback"] = _score_feedback(tally.success)
    # Rounded, so that a tie is decided by the rule and not by floating point.
    breakdown = {term: round(float(value), 6) for term, value in terms.items() if value}
    return ModelScore(model, round(sum(breakdown.values()), 6), breakdown)


def _score_feedback(success_rate: float) -> float:
    if success_rate >= 0.9:
        return 1.5
    return -3.0 if success_rate <= 0.4 else 0.0


def rank_models(
    models: Mapping[str, ModelEntry], kind: JobKind, tallies: Mapping[tuple[str, str], FeedbackTally]
) -> list[ModelScore]:
    """Score the `models` that qualify for `kind`, best first.

    Ties are broken by strength, then by recorded success, then by the price of an unrated model, then by name.
    """
    scores = [
        score_model(name, entry, kind, tallies.get((name, kind.name)))
        for name, entry in models.items()
        if entry.available and (kind.required_tag is None or kind.required_tag in entry.tags)
    ]

    def build_sort_key(score: ModelScore) -> tuple[float, int, float, float, str, str]:
        entry, tally = models[score.model], tallies.get((score.model, kind.name))
        # Laplace smoothing places a model without trials between those that mostly succeed and mostly fail.
        success = (tally.correct + 1) / (tally.trials + 2) if tally else 0.5
        return (
            -score.score,
            -entry.strength,
            -success,
            _compute_price_key(entry, kind),
            score.model.lower(),
            score.model,
        )

    return sorted(scores, key=build_sort_key)


def _compute_price_key(entry: ModelEntry, kind: JobKind) -> float:
    """Return the sort key of an unrated model, whose price is the only estimate of its strength and its thrift."""
    if entry.input_price is None or entry.output_price is None or _get_ratings(entry) != _get_ratings(ModelEntry()):
        return math.inf
    price = entry.input_price + entry.output_price
    return price if kind.weights.get("thrift", 0) > kind.weights.get("strength", 0) else -price


def _get_ratings(entry: ModelEntry) -> list[int]:
    return [entry.strength, entry.speed, entry.thrift]
