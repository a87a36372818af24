"""Pretrained ViTs and ResNets, by Hugging Face name or from a folder."""

from typing import Annotated, Any, ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, field_validator
from torch import Tensor, nn

from labcore.errors import UserError
from labcore.models.backbones import hub, timm_models
from labcore.models.backbones.families import Parts, family_of, make_parts, safe_config
from labcore.models.network import Backbone, SourcedSettings, image_shape
from labcore.models.transformer import Block
from labcore.registry import register
from labcore.settings import setting

_FIRST_STAGE = 2  # after the pixels and the stem


class PretrainedSettings(SourcedSettings):
    takes_raw_pixels: ClassVar[bool] = True

    source: str = setting(
        "facebook/dinov2-small",
        "A Hugging Face name, or a folder written by save_pretrained or timm's save_for_hf. The "
        "model's type must be dinov2, vit or resnet, or it must be one of timm's ViTs or ResNets.",
        max_length=1000,
    )
    image_size: int = setting(
        224,
        "Images are resized to this side. Smaller is quicker; a ViT needs a multiple of its patch "
        "(14 for DINOv2, 16 for ViT-B/16).",
        ge=8,
        le=1024,
    )
    freeze: bool = setting(
        True,
        "Train the head alone. Methods that work within the backbone, such as CoSO, override this.",
        label="Freeze backbone",
    )
    frozen_blocks: Annotated[int, Field(ge=1, le=100)] | None = setting(
        None,
        "So many of the first blocks, or a ResNet's stages, never change under any method, and get "
        "no prompts or adapters. What they give is computed once, if it fits into 2 GiB.",
        advanced=True,
    )
    pixels: Literal["plain"] | None = setting(
        None,
        "plain leaves the pixels in [0, 1], as most papers on pretrained ViTs do. By default the "
        "checkpoint's mean and deviation are applied.",
        advanced=True,
    )
    crop: Annotated[float, Field(ge=0.1, le=1)] | None = setting(
        None,
        "The share of each side that is kept, at the centre. The papers resize to 256 pixels and "
        "keep 224, which is 0.875. By default the whole image is kept.",
        advanced=True,
        label="Centre crop",
    )
    encoding: Literal["bf16"] | None = setting(
        None,
        "bf16 computes the cached features under bfloat16 autocast. That rounds them, and is "
        "several times quicker on GPUs and on CPUs that have bfloat16.",
        advanced=True,
    )

    @property
    def freezes_layers(self) -> bool:
        return self.freeze or self.frozen_blocks is not None

    @field_validator("source")
    @classmethod
    def _absolute(cls, source: str) -> str:
        """Workers, and later commands, run in other folders."""
        return str(hub.folder_of(source) or source)

    def architecture(self) -> dict[str, Any]:
        hub.require_extra()
        config = hub.read_table(self.source, hub.CONFIG)
        if config is None:
            raise UserError(
                f"model.source '{self.source}' has no {hub.CONFIG}. Give the folder that "
                "save_pretrained wrote, or a Hugging Face name."
            )
        if timm_models.is_timm(config):
            return timm_models.describe(config)
        usual, own = family_of(config).pixels, hub.read_table(self.source, hub.PREPROCESSING) or {}
        if own.get("do_normalize") is False:
            own = {"image_mean": 0.0, "image_std": 1.0}
        return {
            "config": safe_config(config),
            "mean": own.get("image_mean", usual["mean"]),
            "deviation": own.get("image_std", usual["deviation"]),
        }


class _Pixels(nn.Module):
    """From images in [0, 1] to what the checkpoint was trained on."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, settings: PretrainedSettings, channels: int, architecture: dict[str, Any]
    ) -> None:
        super().__init__()
        self.kept, self.side = (
            settings.image_size,
            round(settings.image_size / (settings.crop or 1)),
        )
        self.plain, self.bicubic = settings.pixels == "plain", architecture.get("bicubic", False)
        for name in ("mean", "deviation"):
            try:
                values = torch.tensor(architecture[name], dtype=torch.float32).expand(channels)
            except (TypeError, ValueError, RuntimeError):
                raise UserError(
                    f"The pretrained model's pixel {name} must be {channels} numbers, not "
                    f"{architecture[name]!r}. Mend its {hub.PREPROCESSING} or {hub.CONFIG}."
                ) from None
            self.register_buffer(name, values.reshape(-1, 1, 1).clone())

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != (self.side, self.side):
            x = self._resized(x, (self.side, self.side))
        if margin := self.side - self.kept:
            middle = slice(margin // 2, margin // 2 + self.kept)
            x = x[:, :, middle, middle]
        if self.plain:
            return x.expand(-1, len(self.mean), -1, -1)
        return (x - self.mean) / self.deviation  # broadcasting repeats a grey channel

    def _resized(self, x: Tensor, size: tuple[int, int]) -> Tensor:
        if not self.bicubic:
            return F.interpolate(x, size, mode="bilinear", antialias=max(x.shape[2:]) > self.side)
        # As Pillow does it: with the kernel that antialias selects, and clipped after each pass.
        for shape in ((x.shape[2], self.side), size):
            x = F.interpolate(x, shape, mode="bicubic", antialias=True).clamp(0, 1)
        return x


def _parts(config: Any, side: int, weights: dict[str, Tensor] | None = None) -> Parts:
    if timm_models.is_timm(config):
        return timm_models.make_parts(config, side, weights)
    return make_parts(config, weights)


class _Pretrained(Backbone):
    def __init__(self, settings: PretrainedSettings, pixels: _Pixels, config: Any) -> None:
        parts = _parts(config, settings.image_size)
        if settings.image_size % parts.patch:
            nearest = max(1, round(settings.image_size / parts.patch)) * parts.patch
            raise UserError(
                f"model.image_size must be a multiple of this model's {parts.patch}-pixel patch, "
                f"such as {nearest}, not {settings.image_size}."
            )
        if (settings.frozen_blocks or 0) >= len(parts.stages):
            raise UserError(
                f"model.frozen_blocks must be below this model's {len(parts.stages)} blocks. To "
                "freeze them all, leave it out and set model.freeze."
            )
        layers = pixels, parts.stem, *parts.stages, *parts.pooling
        super().__init__(*layers, width=parts.width, stage_ends=range(3, len(parts.stages) + 3))
        self._settings, self._config, self._block = settings, config, parts.block
        self._prefix = settings.frozen_blocks + _FIRST_STAGE if settings.frozen_blocks else 0
        self._channels = (1, len(pixels.mean))
        self.requires_grad_(not settings.freeze).train()

    def forward(self, x: Tensor) -> Tensor:
        for layer in list(self)[self.first_layer(x) :]:
            x = layer(x)
        return x

    def first_layer(self, x: Tensor) -> int:
        if x.dim() == 2:
            return len(self)
        return 0 if x.dim() == 4 and x.shape[1] in self._channels else self._prefix

    def frozen_layers(self, with_head_alone: bool) -> int:
        return len(self) if with_head_alone and self._settings.freeze else self._prefix

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        super().requires_grad_(requires_grad)
        self[: self._prefix].requires_grad_(False)
        return self

    def train(self, mode: bool = True) -> Self:
        """Frozen also means no dropout, and no change to BatchNorm's statistics."""
        super().train(mode and not self._settings.freeze)
        self[: self._prefix].eval()
        return self

    def thaw(self) -> dict[str, Any]:
        self._settings = self._settings.model_copy(update={"freeze": False})
        self.requires_grad_(True)
        return {"freeze": False}

    def attention_outputs(self) -> list[nn.Linear]:
        return [
            layer
            for name, layer in self[self._prefix :].named_modules()
            if isinstance(layer, nn.Linear) and name.endswith(("attention.o_proj", "attn.proj"))
        ]

    def blocks(self) -> dict[int, Block]:
        layers, places = list(self), range(max(self._prefix, _FIRST_STAGE), self.stage_ends[-1])
        return {place: self._block(layers[place]) for place in places} if self._block else {}

    def load_pretrained(self) -> None:
        settings = self._settings
        parts = _parts(self._config, settings.image_size, hub.read_weights(settings.source))
        loaded = parts.stem, *parts.stages, *parts.pooling
        for layer, trained in zip(list(self)[1:], loaded, strict=True):
            layer.load_state_dict(trained.state_dict())


@register(
    "model",
    "pretrained",
    label="Pretrained",
    description="A ViT or ResNet from Hugging Face or a folder. Its weights are downloaded when "
    "the first run starts.",
    settings=PretrainedSettings,
    order=7,
)
def pretrained(
    settings: PretrainedSettings, input_shape: tuple[int, ...], architecture: dict[str, Any]
) -> Backbone:
    hub.require_extra()
    channels, _, _ = image_shape(settings.name, input_shape)
    config = architecture["config"]
    expected = config.get("num_channels", 3)
    if channels not in (1, expected):
        raise UserError(
            f"This pretrained model takes {expected}-channel images, and these have {channels} "
            "channels. Choose another model.source."
        )
    return _Pretrained(settings, _Pixels(settings, expected, architecture), config)
