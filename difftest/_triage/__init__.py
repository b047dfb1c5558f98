"""From differing results to confirmed, small, reproducible findings."""
