"""Archives that PyTorch would not write: by hand, in old formats, or damaged."""
