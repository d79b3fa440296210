"""Flat prices are kept in the store, so that later processes need not load the price list."""

from unittest.mock import patch

import pytest

from frontdesk.core.routes import TokenUsage
from frontdesk.models import prices
from frontdesk.models.catalog_entries import ProviderEntry
from frontdesk.store.key_value import DatabaseKeyValueStore, Scope

PROVIDER = ProviderEntry("https://example.invalid", price_list="openai")
USAGE = TokenUsage(input=1_000, cached=400, cache_write=100, output=70)


@pytest.fixture
def compute_cost(store):
    async def compute_cost(model):
        price_cache = DatabaseKeyValueStore(store, Scope.LISTED_PRICES)
        return (await prices.load_cached_cost_function(price_cache, PROVIDER, model))(USAGE)

    return compute_cost


def spy_on_price_list():
    return patch.object(prices, "load_listed_cost_function", wraps=prices.load_listed_cost_function)


async def test_price_list_is_read_once_for_each_model(compute_cost):
    models = ["gpt-4.1", "gpt-4.1-mini"] * 2
    expected_costs = [prices.load_listed_cost_function(PROVIDER, model)(USAGE) for model in models]
    with spy_on_price_list() as load:
        assert [await compute_cost(model) for model in models] == expected_costs
    assert (load.call_count, len(set(expected_costs))) == (2, 2)


async def test_price_list_is_read_again_when_it_is_replaced(compute_cost):
    await compute_cost("gpt-4.1")
    with spy_on_price_list() as load, patch.object(prices, "get_installation_id", return_value="999"):
        await compute_cost("gpt-4.1")
    assert load.call_count == 1


async def test_cost_is_known_when_store_is_closed(compute_cost, store):
    await compute_cost("gpt-4.1-mini")
    store.close()
    assert await compute_cost("gpt-4.1") > 0
