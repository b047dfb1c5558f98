"""The op catalogue: a module for each family, and the known differences."""
