import pytest

from frontdesk.core.usage import FeedbackTally
from frontdesk.models.catalog_entries import ModelEntry
from frontdesk.models.scoring import BUILTIN_JOB_KINDS, rank_models

KINDS = {kind.name: kind for kind in BUILTIN_JOB_KINDS}
MODELS = {
    "p/a": ModelEntry(),
    "p/b": ModelEntry(input_price=1, output_price=4),
    "p/c": ModelEntry(input_price=5, output_price=25),
    "p/d": ModelEntry(input_price=0.1, output_price=0.4),
}


@pytest.mark.parametrize(("kind", "expected"), [("general", "cbda"), ("fast", "dbca")])
def test_unrated_models_are_ordered_by_price(kind, expected):
    assert "".join(score.model[-1] for score in rank_models(MODELS, KINDS[kind], {})) == expected


def test_recorded_success_precedes_price():
    tallies = {("p/d", "general"): FeedbackTally(10, 8), ("p/c", "general"): FeedbackTally(2, 0)}
    assert "".join(score.model[-1] for score in rank_models(MODELS, KINDS["general"], tallies)) == "dbac"
