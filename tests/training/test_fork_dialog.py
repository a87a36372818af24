import tiny
from streamlit.testing.v1 import AppTest

from labcore.store.runs import run_ids
from labcore.ui.views import fork_dialog


def card(run_id):
    from labcore.store.runs import stored_run
    from labcore.ui.views.run_card import run_card

    run_card(stored_run(run_id), "A run")


def test_the_dialog_shows_what_changes_and_queues_that_fork(monkeypatch):
    parent, queued = tiny.train(), []
    monkeypatch.setattr(fork_dialog, "queue_run", queued.append)
    monkeypatch.setattr(fork_dialog.st, "switch_page", lambda page, query_params: None)
    page = AppTest.from_function(card, args=(parent.id,), default_timeout=60).run()
    page.button(f"fork-{parent.id}").click().run()
    assert any("Nothing is changed" in text.value for text in page.markdown)
    assert "Memory" not in [field.label for field in page.number_input]
    page.selectbox(f"fork/{parent.id}/optimizer.name").select("adam").run()
    assert any("**adam**" in text.value for text in page.markdown)
    assert not page.query_params
    next(button for button in page.button if button.label == "Start fork").click().run()
    (fork,) = queued
    assert run_ids() == sorted([parent.id, fork.id])
    assert fork.fork.changes["optimizer.lr"] == [0.05, 0.001]
