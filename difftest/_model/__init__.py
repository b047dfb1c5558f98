"""The data that flows through the pipeline. Workers import it, so it runs on Python 3.9."""
