"""Which files make up a run. Only these leave a lab in an archive, and only these enter one."""

import re

from labcore.store.results import KEY

ARCHIVE_FORMAT = 1
ARCHIVE_MANIFEST = "flatlab-archive.json"
REQUIRED = ("config.toml", "manifest.json", "label.json", "state.json")
EVENTS = "events.jsonl"
CHECKPOINT = r"(?:task-[0-9]{4}|step-[0-9]{10})"
RUN_ID = r"[0-9]{8}-[0-9]{6}-[0-9a-f]{6}"

_OPTIONAL = re.compile(
    rf"""checkpoints/{CHECKPOINT}\.(?:json|safetensors)
       | path/task-[0-9]{{4}}-step-[0-9]{{10}}\.safetensors
       | analysis/{KEY.pattern}\.(?:json|safetensors)""",
    re.VERBOSE,
)
# What a run keeps for its own machine, and what file managers add.
_CLUTTER = re.compile(
    r"trainer\.lock|pause|disk-full|error\.txt|\..*\.tmp|\.DS_Store|\._.*|Thumbs\.db|desktop\.ini"
)


def is_member(name: str) -> bool:
    """`name` is relative to the run's folder, with forward slashes."""
    return name in (*REQUIRED, EVENTS) or bool(_OPTIONAL.fullmatch(name))


def is_weights(name: str) -> bool:
    return name.startswith("checkpoints/") or name.endswith(".safetensors")


def is_clutter(name: str) -> bool:
    parts = name.split("/")
    return "__MACOSX" in parts or bool(_CLUTTER.fullmatch(parts[-1]))
