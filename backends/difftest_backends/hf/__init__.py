"""Hugging Face Transformers: the files for `hf:NAME`, written from the name of a class."""
