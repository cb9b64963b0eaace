"""Published networks with their own weights, from Hugging Face, each with the calls to make."""

import numpy as np
import pytest
import torch

from support.values import RNG, floats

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
