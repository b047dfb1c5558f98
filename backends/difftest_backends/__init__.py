"""An adapter for each framework."""
