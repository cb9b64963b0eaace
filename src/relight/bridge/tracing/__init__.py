"""Records a call of PyTorch code with `torch.export`, and makes a graph of the record."""
