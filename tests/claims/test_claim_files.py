import shutil

import pytest

from labcore.claims.claim import SCALES, claim_numbered, claims, read_claim
from labcore.claims.findings import assess, read_sweep
from labcore.claims.verdicts import Verdict
from labcore.comparison.analysed import READINGS
from labcore.config.presets import preset
from labcore.config.sweep_files import expand
from labcore.errors import UserError
from labcore.store.runs import run_ids

LEAN = {"train.evaluations": 1, "train.snapshots": 0, "probe.enabled": False}


def configs(number, scale="quick"):
    return {e.model_dump_json() for e in read_sweep(claim_numbered(number).sweep_file(scale))[0]}


@pytest.mark.parametrize("scale", SCALES)
def test_every_sweep_expands_into_its_arms_and_starts_unmeasured(scale):
    findings = assess(list(claims().values()), scale)
    assert [finding.claim.number for finding in findings] == list(range(1, 11))
    for finding in findings:
        assert finding.verdict is Verdict.UNMEASURED
        assert len({slot.experiment.seed for slot in finding.slots}) >= 5
        assert not any(result.estimate for result in finding.results)
        used = {key for r in finding.results for key in (r.measure.metric, *r.measure.predictors)}
        measured = read_sweep(finding.claim.sweep_file(scale))[1].metrics
        assert set(measured) == used & READINGS.keys()
    assert run_ids() == []


def test_quick_sweeps_share_their_runs():
    assert len(configs(1) & configs(4)) == 20
    assert len(configs(3) & configs(4)) == len(configs(6) & configs(7)) == 10


@pytest.mark.parametrize(
    ("scale", "name"), [("quick", "flatness"), ("paper", "paper-memo-cifar100-inc10")]
)
def test_the_c_flat_sweeps_follow_their_presets(scale, name):
    def trained(experiment):
        return experiment.model_dump_json(exclude={"probe", "seed"})

    ours = read_sweep(claim_numbered(4).sweep_file(scale))[0]
    assert set(map(trained, ours)) == set(map(trained, expand(preset(name), overrides=LEAN)))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('arm = "C-Flat"', 'arm = "GAM"', "the arm 'GAM' is in neither"),
        ('against = "SAM"', "", "needs 'against'"),
        ("above = 0.0", "", "needs 'above'"),
        ('against = "SAM"', 'against = "SAM"\nper = "trace"', "a slope needs 'per'"),
        ("average_accuracy", "speed", "none of the metrics"),
        ('"step.name" = "sam"', '"step.name" = "gam"', "picks 0 runs"),
        ('"step.name" = "sam"', '"method.name" = "er"', "picks 20 runs with 10 seeds"),
    ],
)
def test_a_faulty_claim_is_refused_with_its_cause(tmp_path, old, new, cause):
    folder = shutil.copytree(claim_numbered(3).folder, tmp_path / "3-faulty")
    path = folder / "claim.toml"
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(UserError, match=cause):
        assess([read_claim(folder)], "quick")
