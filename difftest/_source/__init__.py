"""Calls rendered as Python source, for workers and reproducers alike. It runs on Python 3.9."""
