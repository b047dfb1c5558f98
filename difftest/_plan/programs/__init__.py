"""Programs of several steps: their cases, how they are cut down, and how they are generated."""
