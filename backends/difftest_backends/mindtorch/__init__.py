"""mindtorch: PyTorch's API on MindSpore."""
