"""Models to export with `torch.export`, and ways to run and to damage their files."""
