"""The files that runs, recordings and rules are kept in, read into typed records and written from them."""
