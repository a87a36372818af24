import pytest
import tiny

import labcore
from labcore import registry
from labcore.config.experiment import parse_experiment
from labcore.config.naming import run_names
from labcore.config.presets import preset, presets
from labcore.config.sweep_files import expand
from labcore.config.toml import parse_overrides, read_toml
from labcore.errors import UserError
from labcore.paths import BUNDLE
from labcore.store.runs import run_ids


def test_defaults():
    table = parse_experiment({"step": {"name": "cflat++"}}).to_table()
    expected = {
        "data": {
            "name": "fashion-mini",
            "scenario": "class",
            "tasks": 5,
            "class_order": "shuffled",
        },
        "model": {"name": "mlp", "hidden": [256, 256]},
        "method": {"name": "er", "memory": 500, "replay_batch": 64},
        "step": {"rho": 0.05, "lam": 0.2, "A": 5, "k": 0.01, "i0": 80, "eta0": 0.005},
        "optimizer": {"name": "sgd", "lr": 0.05, "momentum": 0, "schedule": "constant"},
        "train": {"epochs": 3, "batch_size": 64, "threads": 1},
        "probe": {"enabled": True},
    }
    assert {
        name: {key: table[name][key] for key in keys} for name, keys in expected.items()
    } == expected
    assert parse_experiment({}).step.name == "plain"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            {"method": {"name": "clod"}},
            "Unknown method 'clod'. Did you mean 'cold'. Known: finetune",
        ),
        ({"step": {"name": "C-Flat"}}, "Did you mean 'cflat'"),
        ({"data": {"name": "fashion_mini"}}, "Did you mean 'fashion-mini'"),
        ({"data": {"scenario": "klass"}}, "Did you mean 'class'"),
        ({"train": {"epoch": 1}}, "Unknown key 'train.epoch'. Did you mean 'train.epochs'"),
        ({"optimiser": {"lr": 1}}, "Did you mean 'optimizer'"),
        ({"step": {"rho": 0.1}}, "step 'plain' has no key step.rho.*sam, .*cflat"),
        ({"data": {"class_order": "natrual"}}, "Did you mean 'natural'"),
        ({"method": {"name": "ogd"}, "model": {"name": "alexnet"}}, "depend on its batch"),
        ({"lr": 0.1}, "Did you mean 'optimizer.lr'"),
        ({"method": "er"}, "Write method.name"),
        ({"optimizer": {"schedule": "cosin"}}, "Did you mean 'cosine'"),
        ({"optimizer": {"lr": -1}}, "optimizer.lr must be a number above 0"),
        ({"optimizer": {"lr": float("nan")}}, "optimizer.lr must be a number above 0"),
        ({"optimizer": {"name": "adam", "momentum": 0.9}}, "optimizer.beta1"),
        (
            {"train": {"epochs": 0}},
            "train.epochs must be a whole number at least 1 and at most 10,000",
        ),
        ({"train": {"epochs": True}}, "train.epochs must be a whole number"),
        ({"model": {"hidden": [10**9]}}, "model.hidden must be .* at most 16,384"),
        ({"model": {"hidden": [16384] * 4}}, "the limit is 500,000,000"),
        ({"model": {"name": "cnn", "channels": [2] * 5}}, "at most 4 blocks"),
        ({"data": {"tasks": 11}}, "data.tasks must be at most 10"),
        ({"data": {"tasks": 6, "scenario": "task"}}, "data.tasks must be at most 5"),
        ({"data": {"class_order": [0, 0, 1]}}, "different classes"),
        ({"method": {"name": "cold", "memory": 3}}, "method.memory must be at least 10"),
        ({"device": "gpu"}, "Unknown device 'gpu'"),
        ({"device": "cuda:99"}, "this machine has only"),
        ({"sweep": {"seed": list(range(2000))}}, "the limit is 1,000"),
        ({"sweep": {"data.tasks": [2, 50]}}, "data.tasks must be at most 10"),
    ],
)
def test_a_mistake_is_explained_before_anything_starts(table, message):
    with pytest.raises(UserError, match=message):
        labcore.train(table)
    assert run_ids() == []


def test_set_values_are_toml_and_bare_words_are_strings():
    parsed = parse_overrides(["a=1e-3", "b = [1, 2]", "c=cflat++", "d=false", 'e="7"'])
    assert parsed == {"a": 0.001, "b": [1, 2], "c": "cflat++", "d": False, "e": "7"}


def test_a_sweep_is_crossed_with_its_arms_and_keys_go_where_they_belong():
    study = {
        "runs": [{"step.name": "plain"}, {"step": {"name": "sam"}}],
        "sweep": {"step.rho": [0.02, 0.05], "seed": [0, 1]},
    }
    assert run_names(expand(study)) == [
        "ER + SGD, seed 0",
        "ER + SGD, seed 1",
        "ER + SAM, seed 0, ρ 0.02",
        "ER + SAM, seed 1, ρ 0.02",
        "ER + SAM, seed 0, ρ 0.05",
        "ER + SAM, seed 1, ρ 0.05",
    ]


def test_overrides_reach_every_run_of_a_preset_that_has_the_key():
    runs = expand(preset("flatness"), overrides={"step.rho": 0.1, "method.name": "finetune"})
    assert [getattr(run.step, "rho", None) for run in runs] == [None, 0.1, 0.1]
    assert len(expand(preset("flatness"), overrides={"step.name": "sam"})) == 1
    with pytest.raises(UserError, match=r"has no key step\.lam"):
        expand(preset("flatness"), overrides={"step.name": "sam", "step.lam": 0.1})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_load_as_editors_save_them(tmp_path, encoding):
    path = tmp_path / "experiment.toml"
    path.write_bytes("# ρ\r\nseed = 3\r\n".encode(encoding))
    assert read_toml(path) == {"seed": 3}


def test_a_runs_own_config_trains_the_same_weights():
    first = tiny.train({"step.name": "sam", "optimizer.name": "adam"})
    again = labcore.train(first.path / "config.toml")
    assert again.weights_sha256 == tiny.weights_hash(first)
    assert labcore.open_run(again.id).summary() == again.summary()


def test_every_documented_method_has_a_quick_preset_and_paper_presets_expand():
    quick = [table for table in presets().values() if "paper" not in table["about"]]
    covered = {run.method.name for table in quick for run in expand(table)}
    built_in = [e.name for e in registry.declared("method") if e.origin.startswith("labcore.")]
    manual = (BUNDLE / "docs" / "methods.md").read_text("utf-8")
    assert {name for name in built_in if f"`{name}`" in manual} - covered == {"joint"}
    for name, table in presets().items():
        if "paper" in table["about"]:
            assert [getattr(run.step, "rho", None) for run in expand(table)] == [None, 0.2, 0.2], (
                name
            )
    run = expand(preset("paper-podnet-cub200"))[0]
    assert (run.model.name, run.method.per_class, run.train.epochs) == ("resnet18", 10, 160)


def test_a_key_of_two_methods_is_named_only_where_one_method_varies_it():
    arms = [
        {"method.name": "gpm"},
        {"method.name": "coso"},
        {"method.name": "coso", "method.threshold": 0.5},
    ]
    names = ["GPM + SGD", "CoSO + Adam, threshold 0.98", "CoSO + Adam, threshold 0.5"]
    assert run_names(expand({"runs": arms})) == names


def test_keys_joined_by_a_comma_are_swept_together():
    tied = {"sweep": {"seed, data.order_seed": [3, 4], "optimizer.lr": [0.1, 0.2]}}
    assert [(e.seed, e.data.order_seed) for e in expand(tied)] == [(3, 3), (3, 3), (4, 4), (4, 4)]
    assert [(e.seed, e.data.order_seed) for e in expand(tied, {"seed": 7})] == [(7, 1993)] * 2
