"""The processes that frameworks run in, and the environments they come from."""
