"""A backend on which only MindSpore's stand-ins answer, and the catalogue's cases spelt for it."""
