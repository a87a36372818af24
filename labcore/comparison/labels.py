"""The names of stored runs and sweeps, alone and when shown together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from labcore.config.dotted import Flat, flatten, value_words
from labcore.config.naming import OWN_OPTIMIZER, Naming, differing_keys, is_tracked
from labcore.config.newer_keys import newer_keys
from labcore.store.run import RunFolder
from labcore.store.studies import Sweep

# These watch a run, and never change it.
OBSERVING = (
    "probe.",
    "train.snapshots",
    "train.exact_snapshots",
    "train.save_epochs",
    "train.evaluations",
    "train.checkpoint_mib",
)

# Runs of the first release store no labels. These were declared then, so nothing is ever added.
_FIRST_LABELS = {
    "model.name": {
        "mlp": "MLP", "cnn": "Small CNN", "resnet18": "ResNet-18", "resnet20": "ResNet-20",
        "resnet32": "ResNet-32", "alexnet": "AlexNet", "vit": "Tiny ViT",
        "pretrained": "Pretrained",
    },
    "method.name": {
        "finetune": "Fine-tuning", "joint": "Joint", "er": "ER", "er-ace": "ER-ACE",
        "dark-replay": "Dark replay", "cold": "COLD", "cold-oracle": "COLD-ORACLE",
        "replay": "Replay", "icarl": "iCaRL", "wa": "WA", "podnet": "PODNet", "lwf": "LwF",
        "der": "DER", "foster": "FOSTER", "memo": "MEMO", "gpm": "GPM", "fs-gpm": "FS-GPM",
        "la-gpm": "La-GPM", "dgpm": "DGPM", "fs-dgpm": "FS-DGPM", "la-dgpm": "La-DGPM",
        "sfao": "SFAO", "ogd": "OGD", "coso": "CoSO", "duct": "DUCT", "ewc": "EWC", "si": "SI",
        "gem": "GEM", "a-gem": "A-GEM", "mer": "MER", "gdumb": "GDumb",
    },
    "step.name": {
        "plain": "Plain", "sam": "SAM", "gam": "GAM", "cflat": "C-Flat", "cflat++": "C-Flat++",
        "hybrid": "Hybrid",
    },
    "optimizer.name": {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"},
}  # fmt: skip
_FIRST_OWN_OPTIMIZERS = {"coso": "Adam"}
_MOST_NAMED_IN_TITLE = 3


def naming_of(run: RunFolder) -> Naming:
    config = flatten(run.config)
    if not is_tracked(config):
        for key, before in newer_keys(config).items():
            if before is not None:
                config.setdefault(key, before)
    return Naming(config, run.manifest.labels or _first_labels(config))


def _first_labels(config: Flat) -> dict[str, str]:
    labels = {key: known.get(config.get(key, ""), "") for key, known in _FIRST_LABELS.items()}
    return labels | {OWN_OPTIMIZER: _FIRST_OWN_OPTIMIZERS.get(config.get("method.name", ""), "")}


def shown_names(runs: Sequence[RunFolder], short: bool = False) -> list[str]:
    """Each run's name, followed by what tells it from the others that the name does not say.

    That is any other data set, model or optimizer and, among runs of one method and step, any other
    setting. A name that the user gave grows only if another run has it too.

    `short` is for a list of the whole store. It leaves out the values that most of the runs have.
    """
    names, namings = [run.name for run in runs], [naming_of(run) for run in runs]
    configs = [
        {key: value for key, value in naming.config.items() if not key.startswith(OBSERVING)}
        for naming in namings
    ]
    telling_keys = _unusual_keys if short else differing_keys
    choices = [{k: v for k, v in config.items() if k.endswith(".name")} for config in configs]
    keys: list[list[str]] = []
    alike = defaultdict(list)
    for index, differing in enumerate(telling_keys(choices)):
        title = namings[index].title
        automatic = f"{names[index]}, ".startswith(f"{title}, ")
        # In a list, another data set or model is enough to tell two runs apart.
        own = repr(sorted(choices[index].items())) if short and automatic else ""
        alike[title if automatic else names[index], own].append(index)
        keys.append(differing if automatic else [])
    for indices in alike.values():
        among = telling_keys([configs[index] for index in indices])
        for index, differing in zip(indices, among, strict=True):
            keys[index] = list(dict.fromkeys([*keys[index], *differing]))
    return [_extended(*each) for each in zip(names, namings, keys, strict=True)]


def _unusual_keys(configs: Sequence[Flat]) -> list[list[str]]:
    """The differing keys, less those whose value more than half of their holders share."""
    keyed = zip(configs, differing_keys(configs), strict=True)
    values = [[(key, repr(config.get(key))) for key in keys] for config, keys in keyed]
    alike = Counter(value for own in values for value in own)
    holders = Counter(key for own in values for key, _ in own)
    return [[key for key, text in own if 2 * alike[key, text] <= holders[key]] for own in values]


def sweep_title(sweep: Sweep) -> str:
    """Such as `flatness · digits · MLP · 3 runs · 2026-01-31 12:00:00`."""
    namings = [naming_of(run) for run in sweep.runs()]
    data = dict.fromkeys(naming.config["data.name"] for naming in namings)
    models = dict.fromkeys(naming.value("model.name") for naming in namings)
    parts = (
        sweep.name,
        *(some_of(list(names), _MOST_NAMED_IN_TITLE, ", ") for names in (data, models)),
        counted(len(sweep.run_ids), "run"),
        f"{datetime.fromisoformat(sweep.created).astimezone():%Y-%m-%d %H:%M:%S}",
    )
    return " · ".join(filter(None, parts))


def _extended(name: str, naming: Naming, keys: list[str]) -> str:
    said = f", {name},"
    unsaid = [
        words
        for key, words in naming.details(keys).items()
        if f", {words}," not in said and f", {_as_typed(key, naming.config.get(key))}," not in said
    ]
    return ", ".join([name, *unsaid])


def _as_typed(key: str, value: Any) -> str:
    """How the first release wrote a setting in a name: `rho 0.1`, or `cnn`."""
    short = key.rpartition(".")[2]
    return value_words(value) if short == "name" else f"{short} {value_words(value)}"


def told_apart(labels: Sequence[str]) -> list[str]:
    counts = Counter(labels)
    numbered = enumerate(labels, start=1)
    return [f"{label} ({number})" if counts[label] > 1 else label for number, label in numbered]


def some_of(items: Sequence[str], most: int = 6, separator: str = "; ") -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
