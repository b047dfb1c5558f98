"""Measures `difftest model` from both sides: the generated slips that it catches and locates, and its false alarms."""
