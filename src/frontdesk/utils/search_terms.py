"""Tokenizes documents and queries for full-text search.

The databases' own tokenizers differ from each other, depend on the locale and cannot split Chinese. They therefore
receive only these terms, which contain no ASCII character other than lowercase letters and digits.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

_MAX_TERM_CHARACTERS = 48
_MAX_QUERY_TERMS = 100
# Thai, Lao, Myanmar, Khmer, kana, Hangul and Han, in which a word is not delimited by spaces.
_UNSPACED_RANGES = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
)
# The vowel signs of Indic scripts are not in \w.
_INDIC_RANGES = "\u0900-\u0963\u0966-\u0dff"
# The accents of Latin, Greek, Cyrillic, Hebrew and Arabic, the soft hyphen, and variation selectors.
_IGNORED_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u00ad\ufe00-\ufe0f]")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class QueryTerm(NamedTuple):
    """A term that a document must contain, or with `is_prefix` the start of one."""

    text: str
    is_prefix: bool = False


def extract_document_terms(text: str) -> set[str]:
    """Return the words and symbols of `text`, the parts of its camelCase words, and its CJK unigrams and bigrams."""
    terms: set[str] = set()
    for variant in {text, _CAMEL_CASE_BOUNDARY.sub(" ", text)}:
        for kind, token in set(_iter_tokens(variant)):
            if kind == "unspaced":
                terms.update(token, _list_bigrams(token))
            else:
                terms.add(token if kind == "word" else _encode_symbol(token))
    return terms


def extract_query_terms(text: str) -> list[QueryTerm]:
    """Return the terms that a match for `text` must contain. No character is an operator.

    Punctuation is ignored beside a word, except for the symbols that distinguish names such as "C++" and "100%".
    """
    tokens_by_word = [list(_iter_tokens(word)) for word in text.split()]
    has_words = any(kind != "symbol" for tokens in tokens_by_word for kind, _ in tokens)
    terms: list[QueryTerm] = []
    for tokens in tokens_by_word:
        symbols = [token for kind, token in tokens if kind == "symbol" and (not has_words or _is_significant(token))]
        terms += (QueryTerm(_encode_symbol(symbol)) for symbol in symbols)
        for kind, token in tokens:
            if kind == "unspaced":
                terms += map(QueryTerm, _list_bigrams(token) or [token])
            elif kind == "word":
                terms.append(QueryTerm(token, is_prefix=not symbols))
    return list(dict.fromkeys(terms))[:_MAX_QUERY_TERMS]


def _iter_tokens(text: str) -> Iterator[tuple[str | None, str]]:
    """Yield the kind ("unspaced", "word" or "symbol") and the normalized text of each token of `text`."""
    folded_text = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    normalized_text = unicodedata.normalize("NFC", _IGNORED_MARKS.sub("", folded_text))
    for match in _compile_token_pattern(is_ascii=normalized_text.isascii()).finditer(normalized_text):
        if match.lastgroup != "symbol" or unicodedata.category(match[0])[0] in "PS":
            yield match.lastgroup, match[0][:_MAX_TERM_CHARACTERS] if match.lastgroup == "word" else match[0]


@cache
def _compile_token_pattern(*, is_ascii: bool) -> re.Pattern[str]:
    if is_ascii:
        # Compiling the large character classes below takes milliseconds.
        return re.compile(r"(?P<word>[a-z0-9]+)|(?P<symbol>\S)")
    return re.compile(
        rf"(?P<unspaced>[{_UNSPACED_RANGES}]+)|(?P<word>(?:[^\W_{_UNSPACED_RANGES}]|[{_INDIC_RANGES}])+)|(?P<symbol>\S)"
    )


def _list_bigrams(text: str) -> list[str]:
    return [text[index : index + 2] for index in range(len(text) - 1)]


def _is_significant(symbol: str) -> bool:
    return symbol in "+#%" or unicodedata.category(symbol) in ("Sc", "So")


def _encode_symbol(symbol: str) -> str:
    return f"§{ord(symbol):x}"
