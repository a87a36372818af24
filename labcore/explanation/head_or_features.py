"""Whether what was lost is gone from the features, or is there and the head no longer reads it."""

from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

from labcore.explanation.answer import (
    NOT_RESOLVED,
    NOTHING_TO_EXPLAIN,
    STANDARD_ERRORS,
    Answer,
    points,
)
from labcore.figures.plotted_run import number
from labcore.store.schema.representations import FeaturesResult, ProbedTask

HEAD_OR_FEATURES = "Was it the head or the features?"
DRIFTED_BELOW = 0.9
_MOST_LAYERS_NAMED = 3
_RULE = (
    "Linear probes are fitted afresh before and after. Crowding is what the earlier features' "
    "probe loses by serving the new task too, the features' part is the probe's further fall, and "
    f"the head's is the rest of the network's fall. A part counts beyond {STANDARD_ERRORS} "
    "standard errors, paired by sample, and so does its lead over the others together; ± is one. "
    "The errors are over test samples, and leave out the choice of the probes' training samples. "
    f"A layer has drifted if its CKA is below {DRIFTED_BELOW}."
)


class _Part(NamedTuple):
    points: float
    error: float

    @property
    def counts(self) -> bool:
        return self.points > STANDARD_ERRORS * self.error

    @property
    def size(self) -> str:
        return points(abs(self.points), self.error)

    @property
    def change(self) -> str:
        return f"{'lost' if self.points >= 0 else 'gained'} {self.size}"


def head_or_features(result: FeaturesResult, row: ProbedTask, lost: bool) -> Answer:
    """`lost` is false if the run's own score did not fall."""
    before, after = number(row.accuracy_before), number(row.accuracy)
    probe_before, crowded, probe = map(number, (row.probe_before, row.probe_before_all, row.probe))
    head = _Part(before - after - (probe_before - probe), number(row.switch_head_stderr))
    features = _Part(crowded - probe, number(row.switch_features_stderr))
    # However two figures are correlated, their difference's error is at most the sum of theirs.
    crowding = _Part(probe_before - crowded, number(row.switch_probe_stderr) + features.error)
    if not all(map(isfinite, (*head, *features, *crowding))):
        return Answer(HEAD_OR_FEATURES, NOT_RESOLVED, ("There are too few samples to probe.",))
    sentences = [
        f"A fresh linear probe went from {probe_before:.1f}% to {probe:.1f}%, and the network's "
        f"own head from {before:.1f}% to {after:.1f}%."
    ]
    if not lost:
        verdict = NOTHING_TO_EXPLAIN
        if features.counts:
            sentences.append(f"Yet the features {features.change}.")
    elif before <= after:
        verdict = NOT_RESOLVED
        sentences.append("So the fall in the run's own score does not show here.")
    else:
        parts = {"the head": head, "the features": features, "crowding": crowding}
        verdict = _blame(parts, number(row.switch_probe_stderr))
        sentences.append(f"The head {head.change}, and the features {features.change}.")
        if crowding.points:
            effect = "cost" if crowding.points > 0 else "gave"
            sentences.append(f"Crowding by the new task {effect} {crowding.size}.")
    sentences += [_drift(row, result.layers), result.caveat]
    sentences += ["Not every probe converged."] * (not result.converged)
    numbers: dict[str, float | None] = {}
    for name, part in {"head": head, "features": features, "crowding": crowding}.items():
        numbers |= {name: part.points, f"{name}_stderr": part.error}
    return Answer(HEAD_OR_FEATURES, verdict, tuple(filter(None, sentences)), _RULE, "", numbers)


def _blame(parts: dict[str, _Part], probe_error: float) -> str:
    ranked = sorted(parts, key=lambda name: -parts[name].points)
    blamed = [name for name in ranked if parts[name].counts]
    if not blamed:
        return NOT_RESOLVED
    first, others = parts[blamed[0]], [parts[name] for name in parts if name != blamed[0]]
    # All that is not the head's is the probe's fall, whose own error is known.
    error = probe_error if blamed[0] == "the head" else sum(part.error for part in others)
    lead = _Part(first.points - sum(max(part.points, 0) for part in others), first.error + error)
    if len(blamed) == 1:
        verdict = blamed[0] if lead.counts else f"at least partly {blamed[0]}"
    elif lead.counts:
        verdict = f"mostly {blamed[0]}"
    else:
        verdict = f"{', '.join(blamed[:-1])} and {blamed[-1]}"
    return verdict.capitalize()


def _drift(row: ProbedTask, layers: Sequence[str]) -> str:
    named = zip(row.cka, layers, strict=True)
    ranked = sorted((cka, layer) for cka, layer in named if cka is not None)
    if not ranked:
        return ""
    since = f"Since task {row.task} was learnt,"
    drifted = [f"{layer} (CKA {cka:.2f})" for cka, layer in ranked if cka < DRIFTED_BELOW]
    if not drifted:
        return f"{since} no layer has drifted: the lowest CKA is {ranked[0][0]:.2f}."
    most = ", most of all" if len(drifted) > _MOST_LAYERS_NAMED else ":"
    return (
        f"{since} {len(drifted)} of {len(ranked)} layer{'s' * (len(ranked) > 1)} drifted{most} "
        f"{', '.join(drifted[:_MOST_LAYERS_NAMED])}."
    )
