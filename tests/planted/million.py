"""The catalogue has no sample this large."""

from difftest import Case
from difftest.families import tensors

million = Case("million", tensors((1000, 1000)), op="exp", compare="elementwise", grad=False)
