"""Write reference.md from the declarations in the code: python docs/make_reference.py"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from labcore import registry
from labcore.config.experiment import DEFAULT_CHOICES, FIXED_TABLES, General
from labcore.config.presets import presets
from labcore.settings import Parameter, parameters

PATH = Path(__file__).with_name("reference.md")


def key_table(keys: list[Parameter]) -> Iterator[str]:
    if keys:
        yield "\n| Key | Default | Allowed | Meaning |\n|---|---|---|---|"
    for key in keys:
        default = "unset" if key.default is None else f"`{json.dumps(key.default)}`"
        meaning = key.help.replace("|", r"\|")
        yield f"| `{key.key}` | {default} | {key.allowed} | {meaning} |"


def built_in(kind: str) -> list[registry.Declaration]:
    return [entry for entry in registry.declared(kind) if entry.origin.startswith("labcore.")]


def describe(entry: registry.Declaration) -> str:
    return entry.description + (f" ({entry.citation})" if entry.citation else "")


def choices(kind: str) -> Iterator[str]:
    """A key is explained under the first entry that has it."""
    explained: list[tuple[Parameter, str]] = []
    for entry in built_in(kind):
        yield f"\n### `{entry.name}`\n\n{describe(entry)}"
        keys = parameters(entry.settings)
        shared: dict[str, list[str]] = {}
        for key, owner in explained:
            if key in keys:
                shared.setdefault(owner, []).append(f"`{key.key}`")
        if shared:
            parts = (f"{', '.join(names)} as in `{owner}`" for owner, names in shared.items())
            yield f"\nKeys: {'; '.join(parts)}."
        own = [key for key in keys if all(key != earlier for earlier, _ in explained)]
        yield from key_table(own)
        explained += [(key, entry.name) for key in own]


def lines() -> Iterator[str]:
    yield "# Reference\n\nEvery name and key. `python docs/make_reference.py` writes this page."
    yield "\n## Top-level keys"
    yield from key_table(parameters(General))
    for table, settings in FIXED_TABLES.items():
        yield f"\n## `[{table}]`"
        yield from key_table(parameters(settings))
        for kind, key in (("dataset", "name"), ("scenario", "scenario")) * (table == "data"):
            yield f"\n| `{key}` | |\n|---|---|"
            yield from (f"| `{entry.name}` | {describe(entry)} |" for entry in built_in(kind))
    for kind, default in DEFAULT_CHOICES.items():
        yield f"\n## `[{kind}]`\n\n`name` picks one of these; the default is `{default}`."
        yield from choices(kind)
    yield "\n## Presets\n\n| Name | |\n|---|---|"
    quick = {name: p["about"] for name, p in presets().items() if "paper" not in p["about"]}
    yield from (f"| `{name}` | {about['description']} |" for name, about in quick.items())
    yield "| `paper-…` | [At the papers' scale](methods.md#presets); they need a GPU. |"
    yield "\n## Analyses\n\nThe landscape page's analyses, with the keys that `--set` takes."
    yield from choices("analysis")
    yield "\n## Figures\n\n| Name | | Options |\n|---|---|---|"
    for entry in built_in("figure"):
        options = "; ".join(f"`{key.key}`: {key.allowed}" for key in parameters(entry.settings))
        yield f"| `{entry.name}` | {entry.description} | {options} |"


def reference() -> str:
    return "\n".join(lines()) + "\n"


if __name__ == "__main__":
    with TemporaryDirectory() as empty:  # or the author's own data sets would be listed
        os.environ["FLATLAB_HOME"] = empty
        PATH.write_text(reference(), "utf-8")
