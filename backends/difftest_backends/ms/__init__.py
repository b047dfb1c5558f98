"""MindSpore: `ops`, primitives and `mint`."""
