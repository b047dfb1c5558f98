"""What runs inside a worker that holds a model, and the records that it exchanges. It runs on Python 3.9."""
