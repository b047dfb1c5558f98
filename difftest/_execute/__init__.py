"""Runners, which turn tasks into outcomes and never judge them."""
