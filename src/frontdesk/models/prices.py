"""Computes the cost of a model call.

genai-prices is large, so it is loaded concurrently with the first call, and only if it may list the model and
the store has no copy of its prices.
"""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct, json
lazy import genai_prices

from frontdesk.core.errors import StoreUnavailableError
from frontdesk.core.ports.journal import KeyValueStore
from frontdesk.core.routes import TokenUsage
from frontdesk.models.catalog_entries import ModelEntry, ProviderEntry

CostFunction = Callable[[TokenUsage], float | None]


class FlatPrices(Struct, frozen=True):
    """A cost function with prices in US dollars per million tokens. Cache prices default to `input_price`."""

    input_price: float
    output_price: float
    cache_read_price: float | None
    cache_write_price: float | None

    def __call__(self, usage: TokenUsage) -> float:
        read_price = self.input_price if self.cache_read_price is None else self.cache_read_price
        write_price = self.input_price if self.cache_write_price is None else self.cache_write_price
        uncached_tokens = max(0, usage.input - usage.cached - usage.cache_write)
        input_cost = uncached_tokens * self.input_price + usage.cached * read_price + usage.cache_write * write_price
        return (input_cost + usage.output * self.output_price) / 1e6


# Above every bundled model, so that a limit is more likely to stop work early than late.
_ASSUMED_PRICES = FlatPrices(input_price=5, output_price=25, cache_read_price=0.5, cache_write_price=6.25)
_TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")


def get_unknown_cost(_: TokenUsage) -> None:
    """Return None. This is the cost function of a model with no known price."""
    return


def get_configured_cost_function(provider: ProviderEntry, entry: ModelEntry) -> CostFunction | None:
    """Return the cost function that `entry` defines, or None if `load_listed_cost_function` is needed."""
    input_price, output_price = entry.input_price, entry.output_price
    if input_price is None or output_price is None:
        return get_unknown_cost if provider.is_local and not provider.price_list else None
    return FlatPrices(input_price, output_price, entry.cached_price, entry.cache_write_price)


def compute_assumed_cost(provider: ProviderEntry, usage: TokenUsage) -> float:
    """Return what cost limits count for a call whose price is unknown."""
    return 0.0 if provider.is_free else _ASSUMED_PRICES(usage)


async def load_cached_cost_function(price_cache: KeyValueStore, provider: ProviderEntry, model: str) -> CostFunction:
    """Like `load_listed_cost_function`, but keep flat prices in `price_cache` until genai-prices is replaced."""
    identity = (get_installation_id(), provider.price_list or provider.base_url, model)
    key = hashlib.sha256(json.encode(identity)).hexdigest()
    # The result serves every later call, so it must not depend on whether the store is available now.
    with suppress(StoreUnavailableError):
        if stored_prices := await price_cache.get(key):
            return json.decode(stored_prices, type=FlatPrices)
    cost_function = await asyncio.to_thread(load_listed_cost_function, provider, model)
    if isinstance(cost_function, FlatPrices):
        with suppress(StoreUnavailableError):
            await price_cache.put(key, json.encode(cost_function).decode())
    return cost_function


def get_installation_id() -> str:
    """Return a value that changes with the installed genai-prices. Reading its version would load an e-mail parser."""
    spec = find_spec("genai_prices")
    assert spec and spec.origin
    return f"{spec.origin} {Path(spec.origin).stat().st_ctime_ns}"


def load_listed_cost_function(provider: ProviderEntry, model: str) -> CostFunction:
    """Look up the cost function of `model` in genai-prices. The first call is slow: run it off the event loop."""
    return _load_cost_function(provider.price_list, provider.base_url, model)


@cache
def _load_cost_function(price_list: str | None, base_url: str, model: str) -> CostFunction:
    try:
        if price_list:
            listing = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=price_list)
        else:
            listing = genai_prices.calc_price(genai_prices.Usage(), model, provider_api_url=base_url)
    except LookupError:
        return get_unknown_cost
    # Pricing a call with the library costs 5% of a step's time.
    # Only tiers, time-of-day prices and per-request fees need it.
    if listing.model.prices is listing.model_price and not listing.total_price:
        listed_prices = [getattr(listing.model_price, f"{kind}_mtok") for kind in _TOKEN_KINDS]
        if not any(isinstance(price, genai_prices.types.TieredPrices) for price in listed_prices):
            input_price, output_price, cache_read_price, cache_write_price = (
                None if price is None else float(price) for price in listed_prices
            )
            return FlatPrices(input_price or 0, output_price or 0, cache_read_price, cache_write_price)

    def compute_cost(usage: TokenUsage) -> float:
        tokens = genai_prices.Usage(
            input_tokens=max(usage.input, usage.cached + usage.cache_write),
            cache_read_tokens=usage.cached,
            cache_write_tokens=usage.cache_write,
            output_tokens=usage.output,
        )
        return float(listing.model.calc_price(tokens, listing.provider).total_price)

    return compute_cost
