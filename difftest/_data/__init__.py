"""Frozen records and their JSON. Workers import this package, so it runs on Python 3.9."""
