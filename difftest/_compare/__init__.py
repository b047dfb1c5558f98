"""Comparisons of values. They are pure functions, which know nothing of backends or processes."""
