"""The `silero-vad` package, unchanged, with relight in the place of `torch.jit.load`."""

import pytest
import torch

import relight

RATE = 16000


@pytest.fixture(scope="module")
def silero():
    threads = torch.get_num_threads()
    # Importing it sets PyTorch's thread count.
    yield pytest.importorskip("silero_vad")
    torch.set_num_threads(threads)


def babble():
    """Vowel-like bursts between silences: harmonics of a gliding pitch, shaped by formants."""
    time = torch.arange(RATE, dtype=torch.float64) / RATE
    pitch = 120 + 30 * torch.sin(2 * torch.pi * 1.5 * time)
    phase, glide = 2 * torch.pi * pitch.cumsum(0) / RATE, torch.sin(2 * torch.pi * 3 * time)
    formants = (550 + 200 * glide, 1500 - 400 * glide, 2600)
    voice = sum(
        torch.sin(n * phase) / n / (1 + ((n * pitch - formant) / 90) ** 2)
        for n in range(1, 30)
        for formant in formants
    )
    burst = (voice * torch.sin(4 * torch.pi * time).abs().sqrt()).float()
    silence = torch.zeros(RATE * 3 // 4)
    return torch.cat([silence, burst, silence, burst.flip(0), silence])


def uses(silero, rate):
    model, audio = silero.load_silero_vad(), babble()[:: RATE // rate]
    spans = silero.get_speech_timestamps(audio, model, sampling_rate=rate)
    stream, size = silero.VADIterator(model, sampling_rate=rate), rate * 32 // 1000
    events = [stream(chunk) for chunk in audio.unfold(0, size, size)]
    stream.reset_states()
    with torch.no_grad():
        chances = model.audio_forward(torch.stack([audio, audio / 2]), rate)
    return model, (spans, events, chances)


@pytest.mark.parametrize("rate", [16000, 8000])
@pytest.mark.parametrize("engine", ["python", "auto", "native"])
def test_it_finds_the_speech_that_torch_jit_finds(silero, monkeypatch, engine, rate):
    _, (spans, events, chances) = uses(silero, rate)
    assert spans
    monkeypatch.setenv("RELIGHT_ENGINE", engine)
    monkeypatch.setattr(torch.jit, "load", relight.load)
    model, found = uses(silero, rate)
    assert isinstance(model, relight.ScriptModule)
    assert found[:2] == (spans, events)
    torch.testing.assert_close(found[2], chances, atol=1e-4, rtol=0)
