"""Published networks with their own weights, traced by PyTorch and run by relight.

The first run downloads about 700 MB from Hugging Face.
"""

import contextlib
import warnings

import numpy as np
import pytest
import torch
from support import (
    ENGINES,
    RNG,
    assert_same,
    floats,
    largest_magnitude,
    load,
    mapped,
    no_fallback,
    to_torch,
    torch_call,
)

transformers = pytest.importorskip("transformers", reason="install the `test-slow` extra")

TEXTS = (
    ["The old lighthouse keeper climbed the stairs every evening.", "It rained."],
    ["Short one.", "A compiler turns programs into other programs, mostly correctly."],
)


class Network(torch.nn.Module):
    """Takes tensors by position and gives one, as a trace needs."""

    def __init__(self, model, inputs, output):
        super().__init__()
        self.model, self.inputs, self.output = model, inputs, output

    def forward(self, *args):
        return self.model(**dict(zip(self.inputs, args)))[self.output]


def text_network(name, loader, output):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = ("input_ids", "attention_mask")
    batches = [
        tokenizer(texts, padding="max_length", max_length=16, return_tensors="np")
        for texts in TEXTS
    ]
    model = loader.from_pretrained(name)
    model.config.use_cache = False
    return Network(model, inputs, output), [tuple(map(batch.get, inputs)) for batch in batches]


def minilm():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    return text_network(name, transformers.AutoModel, "last_hidden_state")


def distilgpt2():
    return text_network("distilbert/distilgpt2", transformers.AutoModelForCausalLM, "logits")


def resnet50():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return Network(model, ["pixel_values"], "logits"), [(floats(1, 3, 224, 224),) for _ in range(2)]


def whisper_encoder():
    name = "openai/whisper-tiny"
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    seconds = np.arange(48_000) / 16_000
    sounds = [
        np.sin(2 * np.pi * pitch * seconds**2) + RNG.normal(0, 0.1, seconds.size)
        for pitch in (200, 500)
    ]
    calls = [
        (extract(sound, sampling_rate=16_000, return_tensors="np").input_features,)
        for sound in sounds
    ]
    encoder = transformers.AutoModel.from_pretrained(name).encoder
    return Network(encoder, ["input_features"], "last_hidden_state"), calls


def answers(make):
    """relight's answer for each engine and call, with PyTorch's in single and in double precision."""
    network, calls = make()
    with torch.no_grad():
        script = torch.jit.trace(network.eval(), to_torch(calls[0]), check_trace=False)
    archive, singles = script.save_to_buffer(), [torch_call(script, args)[0] for args in calls]
    doubled = mapped(calls, lambda each: each.astype(float) if each.dtype.kind == "f" else each)
    doubles = [torch_call(network.double(), args)[0] for args in doubled]
    for engine in ENGINES:
        module = load(archive, engine)
        for args, single, double in zip(calls, singles, doubles):
            assert engine != "native" or module.explain(*args).fallbacks == ()
            with no_fallback() if engine == "native" else contextlib.nullcontext():
                actual = module(*args)
            yield actual, single, double


def check_whisper():
    results = list(answers(whisper_encoder))
    # It amplifies rounding until PyTorch's own float32 answer is outside the usual bound of the
    # true one. So relight's error must be of the same order, and a miss of that bound is shown.
    for actual, single, double in results:
        assert (actual.dtype, actual.shape) == (single.dtype, single.shape)
        assert np.abs(actual - double).max() <= 2 * np.abs(single - double).max()
    try:
        for actual, single, _ in results:
            assert_same(actual, single, largest_magnitude(single))
    except AssertionError as miss:
        pytest.xfail(f"outside the usual bound: {miss}")


# In one test, so that parallel workers never hold several networks at once.
def test_they_match_pytorch_in_one_native_call(subtests):
    warnings.simplefilter("ignore")
    for make in (minilm, resnet50, distilgpt2):
        with subtests.test(make.__name__):
            for actual, single, _ in answers(make):
                assert_same(actual, single, largest_magnitude(single))
    with subtests.test("whisper_encoder"):
        check_whisper()
