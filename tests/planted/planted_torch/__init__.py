"""A plugin whose backends wrap real PyTorch and change some of its ops, to test difftest's verdicts."""
