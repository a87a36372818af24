"""The keys that are newer than some stored runs, which must go on counting as they did."""

from labcore.config.dotted import Flat

_OF_ALL: Flat = {
    "train.graph": False,
    "train.save_epochs": [],
    "data.crop_area": None,
    "data.order_seed": 1993,
    "data.blur": 0.1,
    "probe.stability": False,
    "probe.stability_samples": 256,
}
_OF_CHOICES: dict[tuple[str, str], Flat] = {
    ("model", "pretrained"): dict.fromkeys(["frozen_blocks", "pixels", "crop", "encoding"]),
    ("method", "ewc"): {"fisher": "empirical"},
    ("method", "sfao"): {"variant": "summary"},
}


def newer_keys(config: Flat) -> Flat:
    """Those that apply to this config, each with the value that runs had before it existed."""
    keys = dict(_OF_ALL)
    for (table, name), own in _OF_CHOICES.items():
        if config.get(f"{table}.name") == name:
            keys |= {f"{table}.{key}": value for key, value in own.items()}
    return keys
