"""Stored runs, shown to people and to CI."""
