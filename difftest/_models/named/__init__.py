"""Architectures that are named, as in `hf:llama`, and for which a library's plugin writes the files."""
