"""`difftest bisect`: finds the release of a framework in which each result changed."""
