"""Planning a run, carrying it out and storing it."""
