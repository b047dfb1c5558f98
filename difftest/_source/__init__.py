"""Calls rendered as Python source, for workers and scripts alike. It runs on Python 3.9."""
