"""Parsing many runs' `config.toml`, which is most of the time that listing them takes."""

import json
import re
import tomllib
from functools import lru_cache
from typing import Any

_BEFORE_TABLE = re.compile(r"(?<=\n\n)(?=\[)")


def parse_config(text: str) -> dict[str, Any]:
    """As `tomllib.loads`. Runs share most of their tables, so each is parsed once."""
    try:
        parts = [json.loads(_as_json(part)) for part in _BEFORE_TABLE.split(text)]
    except (ValueError, TypeError):  # cut within a value, or not for JSON to hold, or damaged
        return tomllib.loads(text)
    config = {key: value for part in parts for key, value in part.items()}
    return config if len(config) == sum(map(len, parts)) else tomllib.loads(text)


@lru_cache(maxsize=8192)
def _as_json(part: str) -> str:
    """Keyed on the text itself, so never stale; and kept as text, so every reader gets a copy."""
    return json.dumps(tomllib.loads(part))
