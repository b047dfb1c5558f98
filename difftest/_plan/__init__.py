"""From a selection of ops and files to the calls that a run makes."""
