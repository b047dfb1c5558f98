"""Examines a whole model on a backend, and finds the modules that are at fault."""
