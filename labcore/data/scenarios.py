"""Ways to cut a data set into tasks."""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field, replace
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np

from labcore import registry
from labcore.config.experiment import PAPERS_ORDER_SEED, PAPERS_SPLIT, DataConfig
from labcore.data.dataset import Dataset, Split, held_out
from labcore.errors import UserError, unknown
from labcore.registry import register

# Fixed, like the label noise: every seed meets the same stream.
_BLUR_SEED = 2019


@dataclass(frozen=True)
class Task:
    classes: range
    """Rows of the head. Classes are renumbered by their place in the class order."""
    train: np.ndarray
    """Positions in the data set's training split."""
    test: np.ndarray
    validation: np.ndarray
    """Positions in the data set's validation split if it has one, else in its training split."""
    name: str = ""
    """What sets the task apart, where that is not its classes."""


@dataclass(frozen=True)
class Curriculum:
    class_order: list[int]
    tasks: list[Task]
    task_aware: bool = False
    """Whether the loss and the score use only the logits of each sample's own task."""
    shares_classes: bool = False
    """Whether every task has every row of the head."""
    permutations: np.ndarray | None = None
    """Of the pixels or features, for each task."""
    degrees: list[float] | None = None
    notes: list[str] = field(default_factory=list)
    renumbered: list[list[int]] | None = None
    """Each task's own classes, where they take the same rows. `class_order` is then the first's."""
    blurred: bool = False
    """Whether tasks also train on samples of other tasks' classes, earlier and later ones."""

    def row_of_class(self, dataset: Dataset) -> np.ndarray:
        """The label of each of the data set's classes, or −1 for one that is left out."""
        rows = np.full(len(dataset.class_names), -1, dtype=np.int64)
        for order in self.renumbered or [self.class_order]:
            rows[order] = np.arange(len(order))
        return rows

    def row_names(self, dataset: Dataset, rows: range) -> list[str]:
        """The name of each row's class, or those of the classes that share the row."""
        orders = self.renumbered or [self.class_order]
        return [" / ".join(dataset.class_names[order[row]] for order in orders) for row in rows]

    def fingerprint(self) -> str:
        """Of the tasks, whatever they are called."""
        bare = replace(self, tasks=[replace(task, name="") for task in self.tasks], notes=[])
        # As in stored runs: no `blurred`, which the tasks show, nor an unset `renumbered`.
        values = astuple(bare)[: -1 if self.renumbered else -2]
        text = json.dumps(values, default=lambda value: np.asarray(value).tolist())
        return hashlib.sha256(text.encode()).hexdigest()[:12]


def cut(dataset: Dataset, config: DataConfig) -> Curriculum:
    if config.augment and not dataset.is_images:
        raise UserError(f"'{config.name}' holds features, not images. Turn data.augment off.")
    scenario = registry.get("scenario", config.scenario)
    curriculum = scenario.target(dataset, config)
    if not scenario.built_in:
        again = scenario.target(dataset, config)
        if fault := next(_faults(curriculum, again, dataset), None):
            raise UserError(f"The scenario '{config.scenario}' {fault}")
    for number, task in enumerate(curriculum.tasks, start=1):
        for split in ("train", "test", "validation")[: 3 if config.validation else 2]:
            if not len(getattr(task, split)):
                raise UserError(
                    f"Task {number} of '{config.name}' has no {split} samples. Add some, or use "
                    "fewer tasks."
                )
    if (
        scenario.built_in
        and config.order_seed != PAPERS_ORDER_SEED
        and not _is_seeded(curriculum, config)
    ):
        idle = (
            "data.order_seed does not change these tasks. It needs data.class_order = shuffled "
            "and tasks with different classes, or the permuted scenario."
        )
        return replace(curriculum, notes=[*curriculum.notes, idle])
    return curriculum


def _is_seeded(curriculum: Curriculum, config: DataConfig) -> bool:
    """Whether `order_seed` decides what the tasks are, and not only how the head is numbered."""
    by_class = not curriculum.shares_classes or curriculum.renumbered is not None
    shuffled = by_class and config.class_order == "shuffled"
    return len(curriculum.tasks) > 1 and (shuffled or curriculum.permutations is not None)


def _faults(made: Any, again: Any, dataset: Dataset) -> Iterator[str]:
    """What the loop would get wrong in a plugin's curriculum. Only the first is to be read."""
    if not isinstance(made, Curriculum):
        yield f"gave a {type(made).__name__}. Return Curriculum(maker.order, tasks)."
    tasks, order = made.tasks, made.class_order
    if not (isinstance(tasks, list) and tasks and all(isinstance(t, Task) for t in tasks)):
        yield "must give a list of one or more tasks. Make each with TaskMaker's task."
    if len(set(order)) < len(order) or not set(order) <= set(range(len(dataset.class_names))):
        yield "has a class_order that repeats a class or names an unknown one. Use maker.order."
    if made.renumbered is not None:
        yield "sets renumbered, which is only for the shared-head scenario. Leave it out."
    if made.blurred:
        yield "sets blurred, which is only for the blurry scenario. Leave it out."
    if made.shares_classes:
        fitting = [range(len(order))] * len(tasks)
    else:
        bounds = accumulate((len(task.classes) for task in tasks), initial=0)
        fitting = list(starmap(range, pairwise(bounds)))
    if [task.classes for task in tasks] != fitting or fitting[-1].stop != len(order):
        yield (
            "must either give each task the next range of the class order, up to its end, or give "
            "every task all of it and set shares_classes=True. To reorder classes or leave some "
            "out, change maker.order before making the tasks."
        )
    if made.task_aware and min(len(task.classes) for task in tasks) < 2:
        yield "tells the task, so a task of one class always scores 100%. Give each two or more."
    held = dataset.validation or dataset.train
    splits = {"train": dataset.train, "test": dataset.test, "validation": held}
    for number, task in enumerate(tasks, start=1):
        for name, split in splits.items():
            places = getattr(task, name)
            whole = isinstance(places, np.ndarray) and places.dtype.kind == "i" and places.ndim == 1
            if not whole or (places < 0).any() or (places >= len(split)).any():
                yield f"must give task {number}'s {name} as an array of positions in that split."
            if not np.isin(split.y[places], order[task.classes.start : task.classes.stop]).all():
                yield f"gives task {number} {name} samples that are not of its classes. Drop them."
    trained, validated = (
        np.concatenate([getattr(t, s) for t in tasks]) for s in ("train", "validation")
    )
    if held is dataset.train and np.isin(validated, trained).any():
        yield "trains on validation samples. Choose among those of maker.task().train."
    if made.degrees is not None and not (dataset.is_images and len(made.degrees) == len(tasks)):
        yield "must give one angle in degrees for each task, and only for images."
    pixels = np.tile(np.arange(math.prod(dataset.shape[-2:])), (len(tasks), 1))
    if made.permutations is not None and not np.array_equal(np.sort(made.permutations), pixels):
        yield f"must give a permutation of the {pixels.shape[1]} inputs for each task."
    if made.fingerprint() != again.fingerprint():
        yield (
            "gives other tasks each time, so a run could be neither resumed nor measured. Draw "
            "from a generator with a fixed seed, such as np.random.default_rng(0)."
        )


def class_order(count: int, config: DataConfig) -> list[int]:
    order = config.class_order
    if order == "natural":
        return list(range(count))
    if order == "shuffled":
        return np.random.RandomState(config.order_seed).permutation(count).tolist()
    if len(order) < 2 or len(set(order)) < len(order) or max(order) >= count:
        raise UserError(
            f"data.class_order must list two or more different classes of '{config.name}', "
            f"numbered 0 to {count - 1}."
        )
    return list(order)


class TaskMaker:
    """Makes tasks of a data set's samples, the validation samples kept apart."""

    def __init__(self, dataset: Dataset, config: DataConfig) -> None:
        self._dataset, self._validating = dataset, config.validation > 0
        self.order = class_order(len(dataset.class_names), config)
        self._held = np.zeros(len(dataset.train), dtype=bool)
        if self._validating and dataset.validation is None:
            self._held = held_out(dataset.train.y, dataset.train.domain, config.validation)

    def task(self, rows: range | None = None, domain: int | None = None, name: str = "") -> Task:
        """Of the classes `self.order[rows]`. By default, of all classes and all domains."""
        dataset, rows = self._dataset, rows or range(len(self.order))

        def members(split: Split) -> np.ndarray:
            of_classes = np.isin(split.y, self.order[rows.start : rows.stop])
            return of_classes if domain is None else of_classes & (split.domain == domain)

        train = members(dataset.train)
        own_validation = dataset.validation if self._validating else None
        validation = members(own_validation) if own_validation else train & self._held
        train, test = train & ~self._held, members(dataset.test)
        places = np.flatnonzero
        return Task(rows, places(train), places(test), places(validation), name)


def _class_ranges(classes: int, tasks: int | str) -> list[range]:
    """By count, earlier tasks take the classes left over; by the papers' splits, the last does."""
    if split := re.fullmatch(PAPERS_SPLIT, str(tasks)):
        base, increment = map(int, split.groups())
        if (base or increment) > classes:
            raise UserError(
                f"data.tasks = {tasks} starts with {base or increment} classes, and there are "
                f"{classes}. Choose a smaller split."
            )
        bounds = [0, *range(base or increment, classes, increment), classes]
        return [range(start, stop) for start, stop in pairwise(bounds)]
    count = tasks if isinstance(tasks, int) else classes
    if count > classes:
        raise UserError(
            f"data.tasks must be at most {classes}, the number of classes, not {count}."
        )
    return [range(rows[0], rows[-1] + 1) for rows in np.array_split(np.arange(classes), count)]


def _task_count(config: DataConfig) -> int:
    if not isinstance(config.tasks, int):
        raise UserError(
            f"data.tasks must be a number in the {config.scenario} scenario, not {config.tasks}: "
            "every task has all the classes."
        )
    return config.tasks


@register(
    "scenario",
    "class",
    label="Class-incremental",
    description="Each task brings new classes, and the network must tell all classes seen apart.",
    order=0,
)
def class_incremental(dataset: Dataset, config: DataConfig) -> Curriculum:
    maker = TaskMaker(dataset, config)
    ranges = _class_ranges(len(maker.order), config.tasks)
    return Curriculum(maker.order, [maker.task(rows) for rows in ranges])


@register(
    "scenario",
    "task",
    label="Task-incremental",
    description="Each task brings new classes, and the network is told the task of each sample.",
    order=1,
)
def task_incremental(dataset: Dataset, config: DataConfig) -> Curriculum:
    by_class = class_incremental(dataset, config)
    if min(len(task.classes) for task in by_class.tasks) < 2:
        raise UserError(
            f"data.tasks must be at most {len(by_class.class_order) // 2} in the task scenario, "
            f"with two or more classes in each, not {config.tasks}: a task with one class has "
            "nothing to learn."
        )
    return replace(by_class, task_aware=True)


@register(
    "scenario",
    "permuted",
    label="Permuted",
    description="Every task has all classes; each after the first shuffles the pixels its own way.",
    order=2,
)
def permuted(dataset: Dataset, config: DataConfig) -> Curriculum:
    maker, count = TaskMaker(dataset, config), _task_count(config)
    places = math.prod(dataset.shape[-2:])
    shuffles = [np.random.default_rng([config.order_seed, task]) for task in range(2, count + 1)]
    permutations = np.stack([np.arange(places), *(each.permutation(places) for each in shuffles)])
    whole = maker.task(name="as it is")
    tasks = [whole, *(replace(whole, name=f"permutation {n}") for n in range(1, count))]
    return Curriculum(maker.order, tasks, shares_classes=True, permutations=permutations)


@register(
    "scenario",
    "rotated",
    label="Rotated",
    description="Every task has all classes, turned further than in the task before.",
    order=3,
)
def rotated(dataset: Dataset, config: DataConfig) -> Curriculum:
    if not dataset.is_images:
        raise UserError(f"'{config.name}' holds features, not images. Choose another scenario.")
    maker, count = TaskMaker(dataset, config), _task_count(config)
    degrees, whole = [config.rotation * task / count for task in range(count)], maker.task()
    tasks = [replace(whole, name=f"{angle:.4g}°") for angle in degrees]
    return Curriculum(maker.order, tasks, shares_classes=True, degrees=degrees)


@register(
    "scenario",
    "domain",
    label="Domain-incremental",
    description="Every task has all classes, from another domain, such as photos then sketches.",
    order=4,
)
def domain_incremental(dataset: Dataset, config: DataConfig) -> Curriculum:
    known = dataset.domain_names
    if not known:
        raise UserError(
            f"'{config.name}' has no domains. Add data laid out as domain/class/images, or use "
            "the permuted or rotated scenario."
        )
    domains = config.domain_order or known
    for domain in domains:
        if domain not in known:
            raise unknown("domain", domain, known)
    if len(set(domains)) < len(domains):
        raise UserError("data.domain_order names a domain twice. Name each once.")
    count = len(domains) if config.tasks == "all" else _task_count(config)
    notes = []
    if count < len(domains):
        notes = [f"With data.tasks = {count}, these are left out: {', '.join(domains[count:])}."]
    elif count > len(domains):
        notes = [f"There are {len(domains)} domains, so there are as many tasks, not {count}."]
    maker = TaskMaker(dataset, config)
    tasks = [maker.task(domain=known.index(name), name=name) for name in domains[:count]]
    return Curriculum(maker.order, tasks, shares_classes=True, notes=notes)


@register(
    "scenario",
    "shared-head",
    label="Shared head",
    description="Each task brings new classes, which are numbered from 0 on one shared head.",
    order=5,
)
def shared_head(dataset: Dataset, config: DataConfig) -> Curriculum:
    by_class = class_incremental(dataset, config)
    order = by_class.class_order
    own = [order[task.classes.start : task.classes.stop] for task in by_class.tasks]
    fewest, most = min(map(len, own)), max(map(len, own))
    if fewest < max(most, 2):
        counts = [str(n) for n in range(2, len(order) // 2 + 1) if len(order) % n == 0]
        raise UserError(
            "The shared-head scenario needs the same number of classes, two or more, in every "
            f"task, and data.tasks = {config.tasks} splits {len(order)} classes into tasks of "
            f"{most if fewest == most else f'{fewest} to {most}'}. "
            + (f"Set data.tasks to {' or '.join(counts)}, or leave " if counts else "Leave ")
            + "some classes out with data.class_order."
        )
    tasks = [replace(task, classes=range(most)) for task in by_class.tasks]
    return Curriculum(own[0], tasks, shares_classes=True, renumbered=own)


@register(
    "scenario",
    "blurry",
    label="Blurry",
    description="As class-incremental, but a share of each task's samples arrives in the others.",
    order=6,
)
def blurry(dataset: Dataset, config: DataConfig) -> Curriculum:
    by_class = class_incremental(dataset, config)
    tasks, labels = by_class.tasks, dataset.train.y
    arrival, moved = np.full(len(labels), -1), 0
    for own, task in enumerate(tasks):
        arrival[task.train] = own
        random = np.random.default_rng([_BLUR_SEED, own])
        if len(others := random.permutation(np.delete(np.arange(len(tasks)), own))):
            strays = random.permutation(task.train)[: round(config.blur * len(task.train))]
            # Dealt out class by class, so that each class is spread evenly over the other tasks.
            strays = strays[np.argsort(labels[strays], kind="stable")]
            arrival[strays] = np.resize(others, len(strays))
            moved += len(strays)
    if not moved:
        idle = f"data.blur = {config.blur:g} moves no sample here, so this is the class scenario."
        return replace(by_class, notes=[idle] if config.blur else [])
    if not all((arrival[task.train] == own).any() for own, task in enumerate(tasks)):
        raise UserError("A task would keep none of its own samples. Lower data.blur.")
    note = (
        "Some training samples arrive outside their class's task. So the loss and the "
        "predictions cover all classes from task 1, and analyses leave those samples out."
    )
    tasks = [replace(task, train=np.flatnonzero(arrival == n)) for n, task in enumerate(tasks)]
    return Curriculum(by_class.class_order, tasks, notes=[note], blurred=True)
