"""The validated experiment."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, model_validator

from labcore import registry
from labcore.config.naming import NO_OPTIMIZER, OWN_OPTIMIZER
from labcore.errors import UserError, unknown
from labcore.settings import Choice, Settings, setting, validate

# Tables whose `name` picks a registry entry, which then defines the other keys.
DEFAULT_CHOICES = {"model": "mlp", "method": "er", "step": "plain", "optimizer": "sgd"}
PAPERS_SPLIT = r"^[Bb](\d{1,5})[-_ ]?[Ii][Nn][Cc]([1-9]\d{0,4})$"
PAPERS_ORDER_SEED = 1993
RATE_HELP = "The step size. Too large a one makes the run diverge."
ClassNumbers = Annotated[list[Annotated[int, Field(ge=0, le=9999)]], Field(max_length=10_000)]


class DataConfig(Settings):
    name: str = "fashion-mini"
    scenario: str = "class"
    tasks: (
        Annotated[int, Field(ge=1, le=1000)]
        | Literal["all"]
        | Annotated[str, Field(pattern=PAPERS_SPLIT, title="a split such as B50_Inc10")]
    ) = setting(
        5,
        "How many tasks the stream has; all is one for each class or domain. B50_Inc10 starts "
        "with 50 classes and adds 10 at a time, and B0_Inc10 has 10 in every task.",
    )
    class_order: Literal["shuffled", "natural"] | ClassNumbers = setting(
        "shuffled",
        "The order in which classes arrive: shuffled by order_seed, natural, or a list of class "
        "numbers, which may leave classes out.",
        advanced=True,
    )
    order_seed: int = setting(
        PAPERS_ORDER_SEED,
        "Seeds the shuffled class order and the permuted scenario's permutations. 1993 gives the "
        "papers' order. Vary it to see whether a result holds for other orders.",
        advanced=True,
        ge=0,
        le=2**32 - 1,
        label="Class order's seed",
    )
    normalize: bool = setting(
        True,
        "Standardise each channel or feature by the training set's mean and deviation. Off: "
        "pixels in [0, 1]. A pretrained model does its own, and turns this off.",
        advanced=True,
    )
    augment: bool = setting(
        False, "Random crops, horizontal flips and brightness for training images.", advanced=True
    )
    crop_area: Annotated[float, Field(gt=0, le=1)] | None = setting(
        None,
        "With augment, take a flip and a random resized crop of at least this share of the image "
        "instead. The papers on pretrained ViTs have 0.08.",
        advanced=True,
        label="Least crop area",
    )
    validation: float = setting(
        0.0,
        "The share of each class held out of training and scored on its own, for tuning. Above 0, "
        "a data set that came with a validation split uses that instead.",
        advanced=True,
        ge=0,
        le=0.5,
        label="Validation share",
    )
    label_noise: float = setting(
        0.0,
        "The share of training samples whose label is replaced by another class of their task. "
        "Validation and test labels stay true.",
        advanced=True,
        ge=0,
        le=0.9,
    )
    domain_order: list[str] = setting(
        [],
        "The domain scenario's domains by name, in order. Empty: all, as the data set lists them.",
        advanced=True,
        max_length=10_000,
    )
    rotation: float = setting(
        180.0,
        "The rotated scenario's task t of T is turned by (t − 1)/T of this many degrees.",
        advanced=True,
        ge=-360,
        le=360,
    )
    blur: float = setting(
        0.1,
        "In the blurry scenario, the share of each task's training samples that arrive in other "
        "tasks instead.",
        advanced=True,
        ge=0,
        le=0.9,
    )

    @model_validator(mode="before")
    @classmethod
    def _every_domain_unless_told(cls, table: dict[str, Any]) -> dict[str, Any]:
        return {"tasks": "all", **table} if table.get("scenario") == "domain" else table


class TrainConfig(Settings):
    epochs: int = setting(
        3, "Passes over each task's data.", ge=1, le=10_000, label="Epochs per task"
    )
    first_epochs: Annotated[int, Field(ge=1, le=10_000)] | None = setting(
        None, "Epochs of the first task, if other than the rest's.", advanced=True
    )
    batch_size: int = setting(64, "New samples in each step.", ge=1, le=65_536)
    evaluations: int = setting(
        3,
        "Test-set evaluations in each task; the last is at its end.",
        advanced=True,
        ge=1,
        le=200,
        label="Evaluations per task",
    )
    snapshots: int = setting(
        6,
        "Copies of the weights kept within each task, to draw the training path. A big model "
        "gets fewer or none, so that they stay within 128 MiB a run. They never change the run.",
        advanced=True,
        ge=0,
        le=200,
        label="Path snapshots per task",
    )
    exact_snapshots: bool = setting(
        False,
        "Keep the path's snapshots unrounded, in four times the space. Checkpoints are always "
        "exact. It never changes the run.",
        advanced=True,
        label="Exact path snapshots",
    )
    save_epochs: list[Annotated[int, Field(ge=1, le=100_000)]] = setting(
        [],
        "Also keep the weights after these epochs of each task, so that analyses can measure them. "
        "It never changes the run.",
        advanced=True,
        max_length=200,
        label="Saved epochs",
    )
    checkpoint_mib: int = setting(
        256,
        "MiB for the trainer state (bases, teachers, momentum) in old tasks' checkpoints, which a "
        "fork from them needs. Beyond it they keep only their weights. The newest two stay whole. "
        "It never changes the run.",
        advanced=True,
        ge=0,
        le=2**20,
        label="Old checkpoints' state (MiB)",
    )
    threads: int = setting(
        1,
        "CPU threads for this run. The count changes rounding, so it is part of the experiment.",
        advanced=True,
        ge=1,
        le=256,
    )
    precision: Literal["float32", "bf16"] = setting(
        "float32",
        "bf16 runs the backbone's training passes under bfloat16 autocast, which blurs the small "
        "perturbations of sharpness-aware steps. Weights, losses, evaluation and curvature stay "
        "in float32.",
        advanced=True,
    )
    compile: bool = setting(
        False,
        "Run the backbone's training passes through torch.compile, with CUDA graphs on a GPU. It "
        "changes rounding, and each new batch size or network first waits for the compiler.",
        advanced=True,
        label="Compile",
    )
    graph: bool = setting(
        False,
        "Replay each training step as one CUDA graph, where the method and the step allow it. It "
        "may change rounding. The CPU takes the same steps without capturing them.",
        advanced=True,
        label="CUDA graph",
    )

    def epochs_of(self, task: int) -> int:
        return (task == 1 and self.first_epochs) or self.epochs


class ProbeConfig(Settings):
    enabled: bool = setting(
        True,
        "Measure Hessian eigenvalues and trace while training. It never changes the run.",
        label="Probe curvature",
    )
    surface: bool = setting(
        False,
        "Each probe also measures the loss on a grid of up to 11×11 points along its top two "
        "eigenvectors, for the live landscape. It changes neither the run nor the eigenvalues.",
        label="Live surface",
    )
    stability: bool = setting(
        False,
        "Score the tasks seen after each of a task's first steps, and ever more rarely afterwards, "
        "to show the stability gap. It needs no curvature probe, and never changes the run.",
        label="Stability gap",
    )
    stability_samples: int = setting(
        256,
        "Fixed test samples of each task that the stability gap is scored on. Beyond 20 tasks "
        "each gets fewer.",
        advanced=True,
        ge=8,
        le=65_536,
    )
    per_task: int = setting(
        1,
        "Probes in each task; the last is at its end.",
        advanced=True,
        ge=1,
        le=200,
        label="Probes per task",
    )
    samples: Literal["auto"] | Annotated[int, Field(ge=8, le=65_536)] = setting(
        "auto",
        "Fixed training samples, balanced over the tasks seen, that a probe measures on. auto "
        "takes 32 to 256, and skips tasks if it must, so that probes add under a quarter to a "
        "plain run's time. Give a number to compare different methods or models.",
        advanced=True,
        label="Probe samples",
    )
    top: int = setting(
        2,
        "How many of the largest eigenvalues.",
        advanced=True,
        ge=1,
        le=10,
        label="Probed eigenvalues",
    )


class OptimizerSettings(Choice):
    """The keys that every optimizer has."""

    lr: float = setting(0.05, RATE_HELP, gt=0, le=1e30, label="Learning rate")
    schedule: Literal["constant", "cosine", "milestones"] = setting(
        "constant",
        "How the rate changes within each task: not at all, along a cosine down to zero, or by "
        "a factor at each milestone.",
    )
    weight_decay: float = setting(
        0.0, "How strongly weights are pulled towards zero.", advanced=True, ge=0, le=100
    )
    milestones: list[Annotated[float, Field(gt=0, le=10_000)]] = setting(
        [0.5, 0.75],
        "When the milestones schedule lowers the rate: after so many epochs, or, for a number "
        "below 1, after that share of the task.",
        advanced=True,
        max_length=100,
    )
    gamma: float = setting(
        0.1,
        "The factor applied at each milestone.",
        advanced=True,
        gt=0,
        le=1,
        label="Milestone factor",
    )
    first_milestones: (
        Annotated[list[Annotated[float, Field(gt=0, le=10_000)]], Field(max_length=100)] | None
    ) = setting(None, "Milestones of the first task, if other than the rest's.", advanced=True)
    first_weight_decay: Annotated[float, Field(ge=0, le=100)] | None = setting(
        None, "Weight decay of the first task, if other than the rest's.", advanced=True
    )

    def of_phase(self, task: int, replaced: Mapping[str, Any]) -> Self:
        first = {"milestones": self.first_milestones, "weight_decay": self.first_weight_decay}
        own = {key: value for key, value in first.items() if task == 1 and value is not None}
        return self.model_copy(update={**own, **replaced})


class General(Settings):
    seed: int = setting(
        0,
        "Fixes the initial weights, the batch order, augmentation and memory draws.",
        ge=0,
        le=2**32 - 1,
    )
    device: str = setting(
        "auto", "auto (cuda, else mps, else cpu), cpu, mps, cuda or cuda:N.", advanced=True
    )


class Experiment(General):
    data: DataConfig
    # Each of these four is an instance of the settings class that its `name` declares.
    model: SerializeAsAny[Choice]
    method: SerializeAsAny[Choice]
    step: SerializeAsAny[Choice]
    optimizer: SerializeAsAny[OptimizerSettings]
    train: TrainConfig
    probe: ProbeConfig

    def to_table(self) -> dict[str, Any]:
        """Every key with its value, ready for TOML."""
        return self.model_dump(exclude_none=True)

    def declaration(self, kind: str) -> registry.Declaration:
        """The registry's entry for the chosen model, method, step or optimizer."""
        return registry.get(kind, getattr(self, kind).name)

    def declarations(self) -> list[registry.Declaration]:
        """The entries of everything that it names."""
        data = [("dataset", self.data.name), ("scenario", self.data.scenario)]
        return [*(registry.get(*each) for each in data), *map(self.declaration, DEFAULT_CHOICES)]

    def plugin_code(self) -> dict[str, str]:
        """A digest of each part that a plugin gives. A data set has its own fingerprint."""
        own = (e for e in self.declarations() if not e.built_in and e.kind != "dataset")
        return {entry.title: entry.present_code() for entry in own}

    def labels(self) -> dict[str, str]:
        """The declared label of each choice, which a run stores for its name."""
        labels = {f"{kind}.name": self.declaration(kind).label for kind in DEFAULT_CHOICES}
        method = self.declaration("method").target
        own = method.own_optimizer if method.takes_steps(self) else NO_OPTIMIZER
        return labels | {OWN_OPTIMIZER: own} if own else labels


FIXED_TABLES: dict[str, type[Settings]] = {
    "data": DataConfig,
    "train": TrainConfig,
    "probe": ProbeConfig,
}
TABLES = [*FIXED_TABLES, *DEFAULT_CHOICES]


def parse_experiment(table: Mapping[str, Any]) -> Experiment:
    """Fill in defaults and check every name, key and range."""
    for key in table:
        if key not in Experiment.model_fields:
            raise unknown_top_key(key)
    general = validate(General, {key: table[key] for key in table if key not in TABLES})
    sections: dict[str, Any] = {}
    for section in TABLES:
        given = table.get(section, {})
        if not isinstance(given, Mapping):
            raise not_a_table(section, given)
        if section in FIXED_TABLES:
            settings = FIXED_TABLES[section]
        else:
            given = {"name": DEFAULT_CHOICES[section], **given}
            settings = registry.get(section, given["name"]).settings
            _refuse_keys_of_others(section, given, settings)
        sections[section] = validate(settings, given, prefix=f"{section}.")
    if getattr(sections["model"], "takes_raw_pixels", False):
        sections["data"] = sections["data"].model_copy(update={"normalize": False})
    registry.get("dataset", sections["data"].name)
    registry.get("scenario", sections["data"].scenario)
    return Experiment(**general.model_dump(), **sections)


def _refuse_keys_of_others(kind: str, given: Mapping[str, Any], settings: type[Settings]) -> None:
    for key in (key for key in given if key not in settings.model_fields):
        owners = [e.name for e in registry.declared(kind) if key in e.settings.model_fields]
        if owners and key not in settings.tolerated:
            raise UserError(
                f"The {kind} '{given['name']}' has no key {kind}.{key}. Remove it, or set "
                f"{kind}.name to one that has it: {', '.join(owners)}."
            )


def not_a_table(section: str, given: object) -> UserError:
    example = "name" if section not in ("train", "probe") else "KEY"
    return UserError(f"'{section}' is a table, not {given!r}. Write {section}.{example} = ...")


def unknown_top_key(key: str) -> UserError:
    """Also recognises a key that lacks its table, such as `lr` for `optimizer.lr`."""
    usual = [(kind, registry.get(kind, name).settings) for kind, name in DEFAULT_CHOICES.items()]
    others = [(kind, e.settings) for kind in DEFAULT_CHOICES for e in registry.declared(kind)]
    for section, settings in [*FIXED_TABLES.items(), *usual, *others]:
        if key != "name" and key in settings.model_fields:
            return UserError(f"Unknown key '{key}'. Did you mean '{section}.{key}'?")
    return unknown("key", key, Experiment.model_fields)
