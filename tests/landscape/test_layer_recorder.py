"""The recorder of layer calls, as the closed forms and the projection methods use it."""

import torch
import torch.nn.functional as F
from landscape_cases import IMAGE, cnn, seeded_on_one_thread  # noqa: F401
from torch import nn

from labcore.methods.parts.layer_inputs import collect_inputs, matrix_layers
from labcore.models.layer_calls import LayerRecorder


def test_recorded_calls_give_each_samples_gradient_norm():
    model, x, calls = cnn().double().eval(), torch.randn(3, *IMAGE).double(), []
    with LayerRecorder(calls.append):
        outputs = model(x)
    deltas = torch.autograd.grad(outputs.sin().sum(), [call.output for call in calls])
    found = dict(
        pair
        for call, delta in zip(calls, deltas, strict=True)
        for pair in call.squared_gradient_norms(delta)
    )
    for row in range(3):
        gradients = torch.autograd.grad(model(x[row, None]).sin().sum(), list(model.parameters()))
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            torch.testing.assert_close(found[parameter][row], gradient.square().sum())


class Halved(nn.Linear):
    def forward(self, x):
        return F.linear(x, self.weight / 2, self.bias)


class Shifted(nn.Linear):
    def forward(self, x):
        return super().forward(x) + 1


def test_inputs_are_collected_once_for_layers_with_a_forward_of_their_own():
    model, x = nn.Sequential(Halved(3, 3), Shifted(3, 3), nn.Linear(3, 2)), torch.randn(9, 3)
    collected = collect_inputs(model, matrix_layers(model), x.split(4))
    for place in range(3):
        R, inputs = collected[str(place)], F.pad(model[:place](x), (0, 1), value=1.0)
        torch.testing.assert_close((R @ R.T).float(), inputs.T @ inputs)
