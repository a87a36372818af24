"""What a run is called. Its stored name, its row in a comparison and its legend all come from here.

Names are made from a config and the labels that were declared for its choices. A run stores both,
so naming it needs neither torch nor the plugin that trained it.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from labcore.config.dotted import Flat, flatten, value_words

if TYPE_CHECKING:
    from labcore.config.experiment import Experiment

PLAIN = "plain"
OWN_OPTIMIZER = "method.own_optimizer"
"""Among a run's labels: that of an optimizer with which its method replaces the experiment's."""
NO_OPTIMIZER = "none"
"""That label, for a run that takes no steps."""
OWN_DATA = "own data"
"""The data of a run tracked in the user's own loop, whose settings are the table `user`."""
_IN_TITLE = ("method.name", "step.name")
_SYMBOLS = {"rho": "ρ", "rho_min": "final ρ", "rho_prime": "ρ′", "lam": "λ", "delta": "δ"}
_WORDS = _SYMBOLS | {"order_seed": "order"}


@dataclass(frozen=True)
class Naming:
    """The words for one experiment."""

    config: Flat
    labels: Mapping[str, str]
    """By dotted key. A choice without one is shown as it is written."""

    @classmethod
    def of(cls, experiment: "Experiment") -> "Naming":
        return cls(flatten(experiment.to_table()), experiment.labels())

    def value(self, key: str) -> str:
        return self.labels.get(key) or value_text(self.config.get(key))

    @property
    def step(self) -> str:
        """A plain step goes by the optimizer that takes it. That of a tracked run is not known."""
        if is_tracked(self.config):
            return ""
        if self.config.get("step.name") != PLAIN:
            return self.value("step.name")
        own = self.labels.get(OWN_OPTIMIZER)
        return "" if own == NO_OPTIMIZER else own or self.value("optimizer.name")

    @property
    def title(self) -> str:
        """Such as `ER + C-Flat`."""
        return " + ".join(filter(None, [self.value("method.name"), self.step]))

    def name(self, keys: Sequence[str] = ()) -> str:
        """The title, and then the values of `keys`: `ER + C-Flat, ρ 0.1`."""
        return ", ".join([self.title, *self.details(keys).values()])

    def brief(self, keys: Sequence[str]) -> str:
        """Only as much of the title as is among `keys`: `C-Flat, ρ 0.1`."""
        halves = {"method.name": self.value("method.name"), "step.name": self.step}
        title = " + ".join(text for key, text in halves.items() if text and key in keys)
        details = self.details(keys, after_step="step.name" in keys)
        return ", ".join(filter(None, [title, *details.values()]))

    def details(self, keys: Sequence[str], after_step: bool = True) -> dict[str, str]:
        """Words for each key that the title does not cover. Keys named alike keep their table."""
        uses = Counter(map(key_text, keys))
        words, replaced = {}, bool(self.labels.get(OWN_OPTIMIZER))
        for key in keys:
            value = self.value(key)
            in_step = after_step and key == "optimizer.name" and (value == self.step or replaced)
            unknown = is_tracked(self.config) and key in ("optimizer.name", "data.name")
            if key not in _IN_TITLE and not in_step and not unknown:
                word = key if uses[key_text(key)] > 1 else key_text(key)
                words[key] = value if key.endswith(".name") else f"{word} {value}"
        return words


def is_tracked(config: Flat) -> bool:
    return config.get("data.name") == OWN_DATA


def key_text(key: str) -> str:
    table, _, short = key.rpartition(".")
    return table if short == "name" else _WORDS.get(short, short.replace("_", " "))


def value_text(value: Any) -> str:
    """For a reader, with digits enough to tell close values apart."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:.10g}" if isinstance(value, float) else " ".join(value_words(value).split())


def differing_keys(configs: Sequence[Flat]) -> list[list[str]]:
    """For each config, the keys that set it apart from the others.

    A key of one step, method, model or optimizer is no difference against one that lacks it. Nor
    is a setting of the lab against a tracked run, or the other way round.
    """
    found: list[list[str]] = [[] for _ in configs]
    for key in dict.fromkeys(key for config in configs for key in config):
        table = key.partition(".")[0]
        owned = table in ("method", "step", "model", "optimizer") and key != f"{table}.name"
        owner = f"{table}.name" if owned or key == "data.fingerprint" else ""
        values: dict[Any, set[str]] = defaultdict(set)
        is_choice = key == f"{table}.name" and table != "user"
        peers = [(config.get(owner), is_choice or is_tracked(config)) for config in configs]
        for config, among in zip(configs, peers, strict=True):
            values[among].add(repr(config.get(key)))
        # Keys of two methods, or two steps, may share a name and mean different things.
        shared = table in ("model", "optimizer")
        held = {repr(config[key]) for config in configs if key in config} if shared else set()
        for keys, config, among in zip(found, configs, peers, strict=True):
            if len(values[among]) > 1 or (key in config and len(held) > 1):
                keys.append(key)
    return found


def run_names(experiments: Sequence["Experiment"]) -> list[str]:
    """Method and step, then whatever else tells the runs of one sweep apart."""
    namings = [Naming.of(experiment) for experiment in experiments]
    keys = differing_keys([naming.config for naming in namings])
    return [naming.name(own) for naming, own in zip(namings, keys, strict=True)]
