"""A run's options, its session, and its life from an opened folder to a sealed one."""
