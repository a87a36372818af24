"""Words for config keys and their values."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from labcore.config.dotted import Flat, value_words

PLAIN = "plain"
FORK, DATA_VERSION = "fork", "data.fingerprint"

# Asking the registry for its labels would import torch. Any other name is shown as it is written.
_SPELLINGS = (
    "SGD, Adam, AdamW, Plain, SAM, GAM, C-Flat, C-Flat++, Hybrid, MLP, CNN, ResNet-18, ResNet-20, "
    "ResNet-32, AlexNet, ViT, Pretrained, Fine-tune, Joint, ER, ER-ACE, Replay, Dark replay, COLD, "
    "COLD-ORACLE, iCaRL, WA, PODNet, LwF, DER, FOSTER, MEMO, GPM, FS-GPM, La-GPM, DGPM, FS-DGPM, "
    "La-DGPM, SFAO, OGD, CoSO, DUCT, EWC, SI, GEM, A-GEM, MER, GDumb"
)
_SYMBOLS = {"rho": "ρ", "rho_min": "final ρ", "rho_prime": "ρ′", "lam": "λ", "delta": "δ"}


def _letters(name: str) -> str:
    return re.sub("[- ]", "", name.lower())


_SPELLED = {_letters(spelling): spelling for spelling in _SPELLINGS.split(", ")}


def key_text(key: str) -> str:
    table, _, short = key.rpartition(".")
    return table if short == "name" else _SYMBOLS.get(short, short.replace("_", " "))


def value_text(key: str, value: Any) -> str:
    """For a reader of a table, with digits enough to tell close values apart."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, str) and key.endswith(".name") and key != "data.name":
        return _SPELLED.get(_letters(value), value)
    return " ".join(value_words(value).split())


def step_text(config: Flat) -> str:
    """A plain step goes by its optimizer, unless the method has a rate and optimizer of its own."""
    step = config.get("step.name", PLAIN)
    if step == PLAIN and "optimizer.name" in config and "method.lr" not in config:
        return value_text("optimizer.name", config["optimizer.name"])
    return value_text("step.name", step)


def label_of(settings: Flat, config: Flat) -> str:
    """Such as `C-Flat, ρ 0.1`. Empty if there are no `settings`."""
    names = [value_text("method.name", config["method.name"])] if "method.name" in settings else []
    names += [step_text(config)] if "step.name" in settings else []
    parts = [" + ".join(names)] if names else []
    shorts = Counter(map(key_text, settings))
    for key, value in settings.items():
        text = value_text(key, value)
        if key in ("method.name", "step.name") or (key.endswith(".name") and text in names):
            continue
        if key == FORK:
            parts += [text] if value else []
        elif key.endswith(".name"):
            parts.append(text)
        else:
            parts.append(f"{key if shorts[key_text(key)] > 1 else key_text(key)} {text}")
    return ", ".join(parts)


def whole_label(config: Flat) -> str:
    """For a group that nothing sets apart."""
    if "method.name" not in config:
        return "All runs"
    return f"{value_text('method.name', config['method.name'])} + {step_text(config)}"


def told_apart(labels: Sequence[str]) -> list[str]:
    counts = Counter(labels)
    numbered = enumerate(labels, start=1)
    return [f"{label} ({number})" if counts[label] > 1 else label for number, label in numbered]


def some_of(items: Sequence[str], most: int = 6, separator: str = "; ") -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(items[:most]) + more
