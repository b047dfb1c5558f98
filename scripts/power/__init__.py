"""Measures the rule for numbers from both sides: the generated faults that it catches, and its false alarms."""
