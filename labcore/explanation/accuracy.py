"""Whether an old task's accuracy fell while a task was learnt, and how it fell at the switch."""

from collections.abc import Sequence
from math import sqrt

from labcore.explanation.answer import NOT_RESOLVED, STANDARD_ERRORS, Answer, points
from labcore.store.derived.stability import Gap

WAS_IT_FORGOTTEN = "Was it forgotten?"
AT_THE_SWITCH = "What happened at the switch?"
FORGOTTEN = "Forgotten"
NOT_FORGOTTEN = "Not forgotten"
FORGOTTEN_EARLIER = "Forgotten earlier"
# The lowest of many noisy readings is low by chance, so it must clear more than one reading must.
LOWEST_STANDARD_ERRORS = 3


def difference_error(first: float, second: float, samples: int) -> float:
    """Agresti and Caffo's standard error of a difference of percentages, sound at 0 and 100 too.

    It takes the two as independent. On the same samples they seldom are, so it errs high.
    """
    shares = [(percent / 100 * samples + 1) / (samples + 2) for percent in (first, second)]
    return 100 * sqrt(sum(share * (1 - share) for share in shares) / (samples + 2))


def _falls(first: float, second: float, samples: int, errors: int = STANDARD_ERRORS) -> bool:
    return first - second > errors * difference_error(first, second, samples)


def was_it_forgotten(accuracies: Sequence[float], old: int, samples: int | None) -> Answer:
    """`accuracies` are task `old`'s, from its own end to that of the task asked about."""
    task = old + len(accuracies) - 1
    learnt, before, after = accuracies[0], accuracies[-2], accuracies[-1]
    fall, error = before - after, difference_error(before, after, samples) if samples else None
    change = f"from {before:.1f}% to {after:.1f}%"
    if fall <= 0:
        verdict, said = NOT_FORGOTTEN, f"lost nothing during task {task}: it went {change}."
    else:
        verdict, said = NOT_RESOLVED, f"fell {change} during task {task}, by {points(fall, error)}."
        if not samples:
            said += " The run does not say on how many samples, so this may be chance."
        elif _falls(before, after, samples):
            verdict = FORGOTTEN
        else:
            said += " That may be chance."
    sentences = [f"Task {old} {said}"]
    if samples and _falls(learnt, before, samples):
        falls = {old + n: accuracies[n - 1] - accuracies[n] for n in range(1, len(accuracies) - 1)}
        sentences.append(
            f"It had already lost {points(learnt - before)} of its first {learnt:.1f}%, with the "
            f"largest fall during task {max(falls, key=falls.__getitem__)}."
        )
        if verdict == NOT_FORGOTTEN and _falls(learnt, after, samples):
            verdict = FORGOTTEN_EARLIER
    elif samples and verdict != FORGOTTEN and _falls(learnt, after, samples):
        sentences.append(f"Since it was learnt it has lost {points(learnt - after)} in all.")
    return Answer(
        WAS_IT_FORGOTTEN,
        verdict,
        tuple(sentences),
        f"A fall counts beyond {STANDARD_ERRORS} standard errors of the test samples; ± is one.",
        f"The run's own scores{f', on {samples:,} test samples' if samples else ''}.",
        {"learnt": learnt, "before": before, "after": after, "stderr": error},
    )


def at_the_switch(gap: Gap, new_classes: bool) -> Answer:
    before, start, lowest, end, n = gap.before, gap.at_start, gap.lowest, gap.end, gap.samples
    dips = _falls(start, lowest, n, LOWEST_STANDARD_ERRORS)
    falls = dips or _falls(before, lowest, n, LOWEST_STANDARD_ERRORS)
    recovers = _falls(end, lowest, n, LOWEST_STANDARD_ERRORS)
    if before > start:
        cause = ", only by the new classes joining the argmax" if new_classes else ""
        sentences = [f"Before any training, it lost {points(before - start)}{cause}."]
    else:
        sentences = ["It lost nothing before the first step."]
    if lowest < start:
        cost = points(start - lowest, difference_error(start, lowest, n))
        sentences.append(
            f"Training cost {cost}, down to {lowest:.1f}% at its step {gap.lowest_step:,}"
            f"{'' if dips else ', which may be chance'}."
        )
    else:
        sentences.append("Training cost nothing.")
    if end > lowest:
        won = points(end - lowest, difference_error(end, lowest, n))
        doubt = "" if recovers else ", which may be chance"
        sentences.append(f"It ended at {end:.1f}%, so it won back {won}{doubt}.")
    elif lowest < before:
        sentences.append("Nothing was won back.")
    if lowest >= before:
        verdict = "No fall"
    elif not falls:
        verdict = NOT_RESOLVED
    elif recovers:
        verdict = "A fall, partly won back" if _falls(before, end, n) else "A dip, won back"
    elif not dips and _falls(before, start, n):
        verdict = "A fall before training"
    else:
        verdict = "A lasting fall" if _falls(before, end, n) else NOT_RESOLVED
    return Answer(
        AT_THE_SWITCH,
        verdict,
        tuple(sentences),
        f"A difference from the lowest reading counts beyond {LOWEST_STANDARD_ERRORS} standard "
        "errors, since the lowest of many is low by chance. "
        f"Any other counts beyond {STANDARD_ERRORS}; ± is one.",
        f"{n:,} fixed test samples, scored during training.",
        {"before": before, "at_start": start, "lowest": lowest, "end": end},
    )
