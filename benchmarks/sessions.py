"""The peers that run ONNX files. Both sessions have ONNX Runtime's `get_inputs` and `run`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Feed = dict[str, np.ndarray]


def onnx_runtime_session(path: Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


class _Input(NamedTuple):
    name: str


class OpenVinoSession:
    """OpenVINO's best case: compiled for the first call's shapes, with buffers that are reused."""

    def __init__(self, path: Path, threads: int, precision: str) -> None:
        import openvino

        self._core = openvino.Core()
        self._model = self._core.read_model(path)
        self._settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            # The default is bfloat16 or float16, on a processor that has one.
            "INFERENCE_PRECISION_HINT": precision,
        }
        self._request = None

    def get_inputs(self) -> list[_Input]:
        return [_Input(each.any_name) for each in self._model.inputs]

    def _compile(self, feed: Feed) -> None:
        self._model.reshape({name: list(array.shape) for name, array in feed.items()})
        compiled = self._core.compile_model(self._model, "CPU", self._settings)
        self._request = compiled.create_infer_request()
        self._inputs = {name: self._request.get_tensor(name).data for name in feed}

    def run(self, outputs: None, feed: Feed) -> list[np.ndarray]:
        if self._request is None:
            self._compile(feed)
        for name, array in feed.items():
            self._inputs[name][...] = array
        return list(self._request.infer(share_outputs=True).values())
