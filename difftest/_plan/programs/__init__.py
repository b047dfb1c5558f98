"""Programs of several steps: how they are generated, cut down and classified."""
