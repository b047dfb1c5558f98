"""`difftest time`: how long a call takes on a backend, as a ratio to the reference."""
