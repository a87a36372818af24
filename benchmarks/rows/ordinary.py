"""Training loops as they are ordinarily written, to compare with. Each gives images a second."""

from collections.abc import Callable, Iterable

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from labcore.config.experiment import Experiment
from labcore.data.dataset import load_dataset
from labcore.data.transforms import BRIGHTNESS
from labcore.models.network import new_network
from rows.timing import Bench

Batches = Iterable[tuple[Tensor, Tensor]]
Gradient = Callable[[nn.Module, Tensor, Tensor], None]


class Images(Dataset):
    """As torchvision's own data sets serve them, augmented if the experiment's are."""

    def __init__(self, experiment: Experiment) -> None:
        data = load_dataset(experiment.data.name)
        channels_last = data.train.x.transpose(0, 2, 3, 1).copy()
        self.images = channels_last[..., 0] if data.shape[0] == 1 else channels_last
        self.targets = data.train.y.tolist()
        steps = [transforms.ToTensor(), transforms.Normalize(data.mean, data.std)]
        if experiment.data.augment:
            steps[:0] = [
                transforms.RandomCrop(data.shape[1], padding=4),
                transforms.RandomHorizontalFlip(),
                transforms.ColorJitter(brightness=BRIGHTNESS),
            ]
        self.transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), self.targets[index]


def loader(experiment: Experiment, device: torch.device, workers: int = 0) -> DataLoader:
    return DataLoader(
        Images(experiment),
        experiment.train.batch_size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=device.type == "cuda",
    )


def in_memory(experiment: Experiment, device: torch.device) -> tuple[Tensor, Tensor]:
    """The whole training set as floats, standardised ahead of time."""
    data = load_dataset(experiment.data.name)
    x = transforms.Normalize(data.mean, data.std)(torch.tensor(data.train.x) / 255)
    return x.to(device), torch.tensor(data.train.y, dtype=torch.int64, device=device)


def shuffled(x: Tensor, y: Tensor, batch_size: int) -> Batches:
    for rows in torch.randperm(len(x), device=x.device).split(batch_size):
        yield x[rows], y[rows]


def network(experiment: Experiment, device: torch.device) -> nn.Module:
    data = load_dataset(experiment.data.name)
    return new_network(experiment.model, data.shape, len(data.class_names)).to(device)


def plain_gradient(model: nn.Module, x: Tensor, y: Tensor) -> None:
    model.zero_grad()
    F.cross_entropy(model(x), y).backward()


def cflat_gradient(model: nn.Module, x: Tensor, y: Tensor, rho: float, lam: float) -> None:
    """Four passes, with a Python loop over the parameters for each vector operation."""
    parameters = list(model.parameters())
    theta = [p.detach().clone() for p in parameters]
    norms = [m for m in model.modules() if isinstance(m, nn.BatchNorm2d)]

    def gradient() -> list[Tensor]:
        plain_gradient(model, x, y)
        return [p.grad for p in parameters if p.grad is not None]

    @torch.no_grad()
    def climb(direction: list[Tensor]) -> None:
        scale = rho / (torch.stack([piece.norm() for piece in direction]).norm() + 1e-12)
        for p, piece in zip(parameters, direction, strict=True):
            p.add_(piece * scale)

    @torch.no_grad()
    def go_back() -> None:
        for p, saved in zip(parameters, theta, strict=True):
            p.copy_(saved)

    a = gradient()
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 0.0
    climb(a)
    b = gradient()
    go_back()
    climb([after - before for after, before in zip(b, a, strict=True)])
    c = gradient()
    climb(c)
    d = gradient()
    go_back()
    for p, own, near, far in zip(parameters, b, c, d, strict=True):
        p.grad = own.add_(far - near, alpha=lam)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum


def speed(
    bench: Bench,
    experiment: Experiment,
    epoch: Callable[[], Batches],
    gradient: Gradient = plain_gradient,
) -> float:
    """Nothing is logged, so nothing waits for the device before the end."""
    model, settings = network(experiment, bench.device), experiment.optimizer
    optimizer = torch.optim.SGD(
        model.parameters(), settings.lr, settings.momentum, weight_decay=settings.weight_decay
    )

    def train() -> None:
        for _ in range(experiment.train.epochs):
            for x, y in epoch():
                x, y = x.to(bench.device, non_blocking=True), y.to(bench.device, non_blocking=True)
                gradient(model, x, y)
                optimizer.step()

    return images(experiment) / bench.seconds(train)


def images(experiment: Experiment) -> int:
    return experiment.train.epochs * len(load_dataset(experiment.data.name).train)
