"""Times relight beside torch.jit and ONNX Runtime. Run `python -m benchmarks --help`."""
