"""The types of settings that name an environment variable or give its value."""

import re
from typing import Annotated

from pydantic import AfterValidator


def _validate_variable_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("must be the name of a variable, such as DATABASE_URL, and not the key itself")
    return text


def _validate_variable_value(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


EnvVarName = Annotated[str, AfterValidator(_validate_variable_name)]
EnvVarValue = Annotated[str, AfterValidator(_validate_variable_value)]
