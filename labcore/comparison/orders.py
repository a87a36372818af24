"""Runs on several class orders, and whether those orders really differ."""

from collections import defaultdict
from collections.abc import Iterable

from labcore.comparison.labels import naming_of, some_of
from labcore.errors import UserError
from labcore.store.run import RunFolder

ORDER = "data.order_seed"


def order_of(run: RunFolder) -> int | None:
    """None for a tracked run."""
    return naming_of(run).config.get(ORDER)


def orders_of(runs: Iterable[RunFolder]) -> set[int]:
    return {order for order in map(order_of, runs) if order is not None}


def same_tasks(runs: Iterable[RunFolder]) -> str:
    """Names the orders that gave the same tasks, as far as their runs have started."""
    alike: dict[str, set[int]] = defaultdict(set)
    for run in runs:
        manifest, config = run.manifest, naming_of(run).config
        # The permuted scenario's tasks differ in their pixels, of which the manifest says nothing.
        permuted = config["data.scenario"] == "permuted" and len(manifest.tasks) > 1
        if manifest.tasks and ORDER in config and not permuted:
            data = sorted((k, v) for k, v in config.items() if k.startswith("data.") and k != ORDER)
            tasks = [(task.name, sorted(task.classes)) for task in manifest.tasks]
            alike[repr((data, tasks, manifest.tasks_fingerprint))].add(config[ORDER])
    listed = (", ".join(map(str, sorted(each))) for each in alike.values() if len(each) > 1)
    return some_of(list(dict.fromkeys(listed)), 3)


def refuse_copies(runs: Iterable[RunFolder]) -> None:
    """With a fixed class order the runs are equal, and would feign a narrow interval."""
    fixed = (r for r in runs if r.config["data"].get("class_order", "shuffled") != "shuffled")
    if copies := same_tasks(fixed):
        raise UserError(
            f"The values {copies} of {ORDER} cannot be pooled: data.class_order is fixed, so their "
            "runs are copies of each other. Train them with data.class_order = shuffled."
        )
