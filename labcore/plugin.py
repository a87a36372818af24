"""Everything that a plugin may import. These names keep working from version to version."""

from labcore.errors import UserError
from labcore.methods.base import Method, MethodSettings
from labcore.methods.parts.memory import Memory
from labcore.models.network import Backbone
from labcore.registry import register
from labcore.settings import Choice, setting

__all__ = [
    "Backbone",
    "Choice",
    "Memory",
    "Method",
    "MethodSettings",
    "UserError",
    "register",
    "setting",
]
