"""TEMPORARY"""

from difftest._models.preparation import PreparedModel, load_or_refuse, missing_package, prepare_model

__all__ = ["Stage", "loaded", "missing_package", "staged"]
Stage, loaded, staged = PreparedModel, load_or_refuse, prepare_model
