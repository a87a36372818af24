"""`claims`."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from labcore.cli.output import AsJson, print_json, print_table
from labcore.cli.training import INTERRUPTED_EXIT_CODE
from labcore.errors import UserError
from labcore.store.run import RunFolder

if TYPE_CHECKING:
    from labcore.claims.findings import Finding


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
    from labcore.comparison.table_formats import to_text
    from labcore.jobs.planning import plan_all
    from labcore.jobs.sweeps import run_study

    chosen = [claim.claim_numbered(number) for number in dict.fromkeys(numbers or claim.claims())]
    if run:
        for each in chosen:  # so that missing data is met before hours of training
            plan_all(read_sweep(each.sweep_file(scale))[0])
        try:
            for each in chosen:
                study = prepare_claim(each, scale)
                print(f"{study.name} ({study.id})", file=sys.stderr)
                run_study(study, jobs, scheduler, _announce)
        except KeyboardInterrupt:
            print("Paused. The same command carries on.", file=sys.stderr)
            raise typer.Exit(INTERRUPTED_EXIT_CODE) from None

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
    if run and any(finding.done < len(finding.slots) for finding in findings):
        raise typer.Exit(1)


def _announce(run: RunFolder, problem: str) -> None:
    print(f"  {run.name}: {run.status}. {problem}".rstrip(), file=sys.stderr)


def _fields(finding: "Finding") -> dict[str, Any]:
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
