from labcore.methods.base import Method, MethodSettings
from labcore.registry import register


@register(
    "method",
    "finetune",
    label="Fine-tuning",
    family="Baselines",
    description="Trains on each task in turn and protects nothing: the lower baseline.",
    settings=MethodSettings,
    order=0,
)
class FineTune(Method):
    graphable = True
    handles_blur = True
    loss_parts = ("stream",)
