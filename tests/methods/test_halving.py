"""A method's own passes over many samples go on in smaller batches when memory runs out."""

import pytest
import tiny
import torch
from torch.nn.utils import parameters_to_vector

from labcore.data.stream import Samples
from labcore.store.schema.events import Note


@pytest.mark.parametrize("method", ["icarl", "ewc", "mas", "gpm"])
def test_a_run_whose_steps_fit_ends_with_the_same_weights(method, monkeypatch):
    settings = {"method.name": method, "train.batch_size": 4, "train.epochs": 1}
    roomy, batch = tiny.train(settings), Samples.batch

    def cramped(self, ids, *rest, **keywords):
        if len(ids) > 12:
            raise torch.OutOfMemoryError
        return batch(self, ids, *rest, **keywords)

    monkeypatch.setattr(Samples, "batch", cramped)
    run = tiny.train(settings)
    assert any("took batches of" in note.text for note in run.history().events(Note))
    weights = (parameters_to_vector(tiny.final_model(one).parameters()) for one in (run, roomy))
    torch.testing.assert_close(*weights)
