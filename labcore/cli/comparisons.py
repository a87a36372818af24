"""`compare` and `claims`, which judge stored runs against each other."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from labcore.cli.output import AsJson, print_json, print_table, say
from labcore.cli.training import exiting_when_paused
from labcore.comparison.controls import Controls
from labcore.comparison.groups import Group, baseline_of, group_runs, leading_split, poolable_keys
from labcore.comparison.metrics import METRICS, SPLITS, missing_analyses
from labcore.comparison.orders import ORDER
from labcore.comparison.summary import summarise
from labcore.comparison.table_formats import save_table, to_text
from labcore.comparison.tables import TextTable
from labcore.errors import UserError
from labcore.store.run import RunFolder
from labcore.store.schema.base import Table
from labcore.store.studies import find_runs, find_sweep

if TYPE_CHECKING:
    from labcore.claims.findings import Finding


def compare(
    references: Annotated[
        list[str],
        typer.Argument(metavar="RUN...|SWEEP", help="Runs' ids or folders, or a sweep's id."),
    ],
    baseline: Annotated[
        int, typer.Option(help="A group's number. Default: the first with a plain step.")
    ] = 0,
    split: Annotated[str, typer.Option(help=" | ".join(SPLITS))] = "test",
    keys: Annotated[
        list[str] | None,
        typer.Option(
            "--metric",
            "-m",
            help=f"A column; may be repeated. {', '.join(METRICS)}; or a logged series, "
            "as NAME for its last value or mean:NAME.",
        ),
    ] = None,
    over: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="Pool and pair over this key as well as the seed."),
    ] = None,
    fair: Annotated[
        bool,
        typer.Option(
            "--fair",
            help="Also train and judge the fair baselines: each group at a rate tuned on "
            "validation data, and the baseline with equal gradient passes. Ctrl-C pauses.",
        ),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="With --fair: count the runs, and start nothing.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Ends in .csv, .md or .tex.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare runs: means over seeds, and paired differences against a baseline."""
    if dry_run and not fair:
        raise UserError("--dry-run counts the runs of the fair baselines. Add --fair.")
    runs = find_runs(references)
    if keys and not dry_run:
        _measure(runs, keys)
    groups = group_runs(runs, over or ())
    base = baseline_of(groups, baseline)
    missing = sweep.missing() if (sweep := find_sweep(references)) else 0
    summary = summarise(groups, keys or (), base, split, missing)
    table, verdicts = summary.table, summary.verdicts
    if output:
        save_table(table, output)
    name = sweep.name if sweep else "Comparison"
    controls = _fair_baselines(groups, base, name, dry_run) if fair else None
    judged = controls.verdicts(keys or ()) if controls else []
    tested = controls.table(keys or ()) if controls else None
    written = [output] if output else []
    if output and tested:
        written.append(output.with_stem(f"{output.stem}-fair"))
        save_table(tested, written[-1])
    if as_json:
        print_json(
            {
                "baseline": base.label,
                "split": split,
                "groups": summary.records,
                "verdicts": verdicts,
                "notes": table.notes,
                "cautions": table.cautions,
                "path": str(output.resolve()) if output else None,
            }
            | ({"fair": _fair_fields(tested, judged)} if tested else {})
        )
        return
    if split == "test" and leading_split(groups) == "validation":
        print("These are test scores. To choose among settings, use --split validation.\n")
    if ORDER in poolable_keys(groups):
        print(f"These runs differ in their class order. To pool them, add --over {ORDER}.\n")
    numbered = enumerate(table.rows, start=1)
    rows = ([str(n) if n <= len(groups) else "", *row] for n, row in numbered)
    print_table(["#", *table.columns], rows, keys=2)
    _print_findings(table, verdicts)
    if tested:
        print("\nFair baselines\n")
        print_table(tested.columns, tested.rows)
        _print_findings(tested, judged)
    if written:
        print("", *(f"Wrote {path}" for path in written), sep="\n")


def _measure(runs: list[RunFolder], keys: list[str]) -> None:
    """Makes the analyses that the columns lack."""
    lacking = [run for run in runs if missing_analyses(run, keys)]
    for number, run in enumerate(lacking, start=1):
        from labcore.jobs.runs import measure_metrics

        say(f"[{number}/{len(lacking)}] Measuring {run.name}")
        if problem := measure_metrics(run, keys):
            say(f"Run {run.id} was not measured: {problem}")


def _print_findings(table: TextTable, verdicts: list[str]) -> None:
    for lines in (verdicts, table.notes, [f"Caution: {text}" for text in table.cautions]):
        if lines:
            print("", *lines, sep="\n")


def _fair_fields(table: TextTable, verdicts: list[str]) -> Table:
    said = {"verdicts": verdicts, "notes": table.notes, "cautions": table.cautions}
    return {"controls": table.records, **said}


def _fair_baselines(
    groups: list[Group], baseline: Group, name: str, dry_run: bool
) -> Controls | None:
    from labcore.api.experiments import train_and_report
    from labcore.jobs.fair import next_stage, train_controls

    if dry_run:
        if (stage := next_stage(groups, baseline)).to_train:
            say(f"--fair would train {stage.text}.")
        return stage.controls
    with exiting_when_paused():
        return train_controls(groups, baseline, name, train_and_report, say)


def claims(
    numbers: Annotated[
        list[int] | None, typer.Argument(metavar="[NUMBER]...", help="Default: all the claims.")
    ] = None,
    run: Annotated[bool, typer.Option("--run", help="First train what is missing.")] = False,
    scale: Annotated[
        Literal["quick", "paper"], typer.Option(help="For two cores, or for a GPU.")
    ] = "quick",
    jobs: Annotated[int | None, typer.Option(min=1, help="The most runs at once.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Train on this Dask cluster.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a Markdown table.")] = False,
    as_json: AsJson = False,
) -> None:
    """Judge the papers' claims by the stored runs."""
    if markdown and as_json:
        raise UserError("--markdown and --json are two forms of one answer. Choose one.")
    if not run and (jobs or scheduler):
        raise UserError("--jobs and --scheduler say how to train. Add --run.")

    from labcore.claims import claim, wording
    from labcore.claims.findings import assess, prepare_claim, read_sweep
    from labcore.jobs.runs import plan_all
    from labcore.jobs.sweeps import run_sweep

    chosen = [claim.claim_numbered(number) for number in dict.fromkeys(numbers or claim.claims())]
    if run:
        trained = [each for each in chosen if numbers or scale == "paper" or not each.quick.needs]
        for each in (each for each in chosen if each not in trained):
            say(f"Claim {each.number} is trained only when named, as it needs {each.quick.needs}.")
        for each in trained:  # so that missing data is met before hours of training
            plan_all(read_sweep(each.sweep_file(scale))[0])
        with exiting_when_paused():
            for each in trained:
                sweep = prepare_claim(each, scale)
                say(f"{sweep.name} ({sweep.id})")
                run_sweep(sweep, jobs, scheduler, _announce)

    findings = assess(chosen, scale)
    table = wording.findings_table(findings)
    if as_json:
        print_json([_fields(finding) for finding in findings])
    elif markdown:
        print(to_text(table, "md"), end="")
    else:
        print_table(table.columns, table.rows)
        for caution in table.cautions:
            print(caution)
    if run and any(f.done < len(f.slots) for f in findings if f.claim in trained):
        raise typer.Exit(1)


def _announce(run: RunFolder, problem: str) -> None:
    say(f"  {run.name}: {run.status}. {problem}".rstrip())


def _fields(finding: "Finding") -> Table:
    told = {"number", "title", "statement", "source", "place", "reported", "caveat"}
    return {
        **finding.claim.model_dump(include=told),
        "scale": finding.scale,
        "protocol": finding.claim.setting(finding.scale).protocol,
        "sweep": str(finding.claim.sweep_file(finding.scale)),
        "verdict": finding.verdict,
        "runs": [
            {"id": slot.run and slot.run.id, "seed": slot.experiment.seed, "state": slot.state}
            for slot in finding.slots
        ],
        "measures": [
            {
                **result.measure.model_dump(exclude={"scales"}, exclude_defaults=True),
                "verdict": result.verdict,
                "estimate": result.estimate and asdict(result.estimate),
                "values": result.arms,
            }
            for result in finding.results
        ],
    }
