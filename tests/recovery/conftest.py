import pytest

from labcore.jobs import pool


@pytest.fixture(autouse=True)
def no_workers_or_links(monkeypatch):
    """Jobs are performed in the test's process, and pages run without their navigation."""
    monkeypatch.setattr(pool.LabPool, "fill", lambda self: None)
    for owner in ("streamlit", "streamlit.delta_generator.DeltaGenerator"):
        monkeypatch.setattr(f"{owner}.page_link", lambda *_, **__: None)
