"""Run folders with invented scores, written through the store."""

from made_up_runs import FOOTPRINT, accuracies, add_hessian, planned_task

from labcore.comparison.analysed import COMPARABLE_REQUEST
from labcore.store.events import EventWriter
from labcore.store.runs import create_run
from labcore.store.schema.events import Evaluation, TaskEnd, TaskStart

SIZES = (100, 300)


def scored_run(
    score=70.0, *, seed=0, step="plain", status="finished", validation=None, keys=None, **manifest
):
    """Two tasks of 10 steps, at which `score` ends. `keys` are dotted."""
    config = {
        "seed": seed,
        "device": "cpu",
        "data": {"name": "fashion-mini", "scenario": "class"},
        "model": {"name": "mlp"},
        "method": {"name": "er", "memory": 200},
        "step": {"name": step} | ({} if step == "plain" else {"rho": 0.2, "lam": 0.2}),
        "optimizer": {"name": "sgd", "lr": 0.05},
        "train": {"batch_size": 64, "epochs": 1},
        "probe": {"enabled": True},
    }
    for dotted, value in (keys or {}).items():
        table, key = dotted.split(".")
        config[table][key] = value
        if value is None:
            del config[table][key]
    run = create_run(config, "A run")
    if status == "queued":
        return run
    tasks = [planned_task(10, size, validation_size=int(validation is not None)) for size in SIZES]
    run.update_manifest(
        **{"tasks": tasks, "data_fingerprint": "a" * 64, "device": "cpu"} | manifest
    )
    passes = 1 if step == "plain" else 4
    matrix = [[90.0], [max(score - 30, 0), min(score + 10, 100)]]
    log = EventWriter(run.events_path, 0)
    for task, row in enumerate(matrix, start=1):
        log.write(TaskStart(task=task, step=10 * task - 10))
        for at, scores in ((10 * task - 5, [50.0] * task), (10 * task, row)):
            held = {} if validation is None else {"validation": accuracies([validation] * task)}
            spent = {"gradient_passes": passes * at}
            log.write(Evaluation(task=task, step=at, **accuracies(scores), **held, **spent))
        log.write(TaskEnd(task=task, step=10 * task, **FOOTPRINT))
    log.close()
    results = _scores(score, matrix) | {
        "forward_transfer": 0.0,
        "gradient_passes": 20 * passes,
        "gate_rate": 0.25,
        "step_seconds": passes + seed / 10,
        "parameters": 1000,
        "stored_bytes": 0,
    }
    held = (
        {}
        if validation is None
        else {"validation": _scores(validation, [[validation], [validation] * 2])}
    )
    run.set_state(status, results=results | held)
    return run


def _scores(score, matrix):
    own = {"accuracy_matrix": matrix, "last_accuracy": score, "average_accuracy": score}
    own |= {"forgetting": 100 - score, "backward_transfer": score - 100}
    return own | {"class_incremental": own, "task_incremental": own}


def seeds(*scores, **options):
    return [scored_run(score, seed=seed, **options) for seed, score in enumerate(scores)]


def add_curvature(run, top, converged=True, **request):
    add_hessian(run, top, converged, COMPARABLE_REQUEST | {"task": 2, "top": 5} | request)
    return run


def rho_by_lambda(validated=True):
    """On validation data ρ 0.1, λ 0.5 is best, and on test data ρ 1, λ 0.1."""
    runs = seeds(60, 62, validation=59.0 if validated else None)
    for i, rho in enumerate((0.01, 0.1, 1.0)):
        for j, lam in enumerate((0.1, 0.5)):
            held = 70.0 - 5 * abs(i - 1) + j if validated else None
            keys, score = {"step.rho": rho, "step.lam": lam}, 60 + 3 * i - j
            runs += seeds(score, score + 2, step="cflat", keys=keys, validation=held)
    return runs
