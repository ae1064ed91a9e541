"""The former place of `rltrain.models.export`."""

from rltrain.models.export import checked_model

__all__ = ["checked_model"]
