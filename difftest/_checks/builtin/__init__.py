"""A file for each check, which sets `CHECK`. To add a check, add a file."""
