import pytest
import tiny

import labcore
from labcore import registry
from labcore.analysis.measure import make_request
from labcore.config.experiment import DEFAULT_CHOICES, FIXED_TABLES, General
from labcore.data.library.importing import add_dataset
from labcore.errors import UserError
from labcore.figures.print_style import PrintStyle
from labcore.store.runs import run_ids


def unbounded(schema):
    """Whether the schema admits a count or a list of any size. Fractions size nothing."""
    kind = schema.get("type")
    if kind == "integer" and not schema.keys() & {"enum", "const"}:
        ends = [{"minimum", "exclusiveMinimum"}, {"maximum", "exclusiveMaximum"}]
        return not all(schema.keys() & end for end in ends)
    if kind == "array":
        return "maxItems" not in schema or unbounded(schema["items"])
    return any(map(unbounded, schema.get("anyOf", [])))


def test_every_declared_count_and_list_has_a_limit():
    declared = {"": General, "print": PrintStyle, **FIXED_TABLES}
    for kind in (*DEFAULT_CHOICES, "analysis", "figure"):
        entries = (e for e in registry.declared(kind) if e.origin.startswith("labcore."))
        declared |= {f"{kind} {entry.name}": entry.settings for entry in entries}
    assert len(declared) > 80
    assert [
        f"{owner}: {key}"
        for owner, settings in declared.items()
        for key, schema in settings.model_json_schema()["properties"].items()
        if unbounded(schema)
    ] == []


@pytest.mark.parametrize(
    ("table", "limit"),
    [
        ({"model": {"hidden": [10**9]}}, "16,384"),
        ({"model": {"hidden": [8] * 10**5}}, r"to \d+ items"),
        ({"model": {"hidden": [16_384] * 8}}, "500,000,000"),
        ({"model": {"name": "vit", "width": 4096, "depth": 24, "heads": 8}}, "500,000,000"),
        ({"method": {"memory": 10**12}}, "10,000,000"),
        ({"method": {"name": "coso", "rank": 10**9}}, "16,384"),
        ({"method": {"name": "ogd", "gradients": 10_000}}, "limit_mb is 2,000"),
        ({"probe": {"per_task": 10**6}}, "200"),
        ({"probe": {"samples": 10**9}}, "65,536"),
        ({"data": {"class_order": [0, 10**30]}}, "9,999"),
        ({"sweep": {key: [*range(1, 101)] for key in ("seed", "a", "b")}}, "1,000,000 .* 1,000"),
        ({"sweep": {f"key{n}": [0] * 10 for n in range(5000)}}, "limit is 1,000"),
        ({"runs": [{"seed": n} for n in range(2000)]}, "limit is 1,000"),
    ],
)
def test_an_absurd_experiment_is_refused_with_the_limit(table, limit):
    with pytest.raises(UserError, match=limit):
        labcore.train(table)
    assert run_ids() == []


def test_an_absurd_measurement_or_image_size_is_refused_with_the_limit(tmp_path):
    run = tiny.train()
    for kind, key, limit in [
        ("surface", "points", "201"),
        ("trajectory", "points", "201"),
        ("interpolation", "points", "1,001"),
        ("hessian", "top", "50"),
        ("spectrum", "probes", "100"),
    ]:
        with pytest.raises(UserError, match=f"at most {limit}, not 10000"):
            make_request(run, kind, {key: 10_000})
    with pytest.raises(UserError, match=r"1,?024"):
        add_dataset(tmp_path, "big", size=100_000)
