"""The programs in examples/, each run as a user would, and with no torch to import."""

import importlib
import itertools
import math
import re
import select
import subprocess
import sys
import wave

import numpy as np
import pytest
from support.comparing import assert_same
from support.corpus import silero_archive
from support.engines import ENGINES
from support.hosts import EXAMPLES, build, make_example_library, needs_linux, run
from support.optional_torch import torch
from support.values import floats, to_torch

import relight

WITHOUT_TORCH = """
import runpy, sys
sys.modules["torch"] = None
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def command(name, *args):
    return [sys.executable, "-W", "error", "-c", WITHOUT_TORCH, EXAMPLES / f"{name}.py", *args]


def printed_by(name, *args):
    process = subprocess.run(command(name, *args), capture_output=True, text=True, timeout=600)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.splitlines()


def numbers_in(line):
    return [float(number) for number in re.findall(r"-?\d+\.\d+", line)]


# speech.wav joins three clips of these lengths, each of which starts with 0.7 s of silence.
CLIPS = [3.086, 2.528, 2.139]


def check_segment(line, clip):
    start, end = numbers_in(line)
    assert abs(start - (sum(CLIPS[:clip]) + 0.7)) < 0.15
    assert start + 1 < end < sum(CLIPS[: clip + 1])


@pytest.fixture
def silero():
    return silero_archive()


@pytest.mark.usefixtures("silero")
class TestSpeechSegments:
    def test_finds_one_segment_in_each_sentence(self):
        *segments, summary = printed_by("speech_segments")
        assert len(segments) == len(CLIPS)
        for clip, line in enumerate(segments):
            check_segment(line, clip)
        assert summary.startswith(f"{sum(CLIPS):.1f} s of audio")

    def test_reports_a_sentence_before_the_next_one_arrives(self):
        audio = (EXAMPLES / "speech.wav").read_bytes()
        before_the_second = int(2 * 16000 * (CLIPS[0] + 0.6))
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command("speech_segments", "/dev/stdin"), **streams) as process:
            process.stdin.write(audio[:before_the_second])
            process.stdin.flush()
            is_ready = select.select([process.stdout], [], [], 600)[0]
            first, *_ = process.communicate(audio[before_the_second:])[0].decode().splitlines()
        assert is_ready
        check_segment(first, 0)

    @pytest.mark.parametrize(("rate", "cause"), [(8000, "at 16000 Hz"), (16000, "holds no audio")])
    def test_says_what_is_wrong_with_a_file(self, rate, cause, tmp_path):
        with wave.open(str(tmp_path / "empty.wav"), "w") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
        process = subprocess.run(
            command("speech_segments", tmp_path / "empty.wav"), capture_output=True, text=True
        )
        assert process.returncode == 1 and process.stderr.endswith(f"{cause}\n")


def effort_of_pid(angle, wind, gain):
    """One episode of the example's, in Python's floats."""
    last, speed, integral, effort = angle, 0, 0, 0
    for _ in range(1000):
        integral += angle * 0.005
        torque = -max(-40, min(40, gain * angle + 18 * (angle - last) / 0.005 + 216 * integral))
        speed += (9.81 * math.sin(angle) + torque + wind) * 0.005
        last, angle = angle, angle + speed * 0.005
        effort += abs(torque) * 0.005
    return effort


def check_episodes(lines, gain):
    *episodes, latency = lines
    assert len(episodes) == 3 and latency.startswith("a step takes")
    for start, wind, angle, torque, effort in map(numbers_in, episodes):
        # Upright and at rest, the torque just cancels the wind.
        assert (angle, torque) == pytest.approx((0, -wind), abs=1e-3)
        # This would differ if one episode's memory had lasted into the next.
        assert effort == pytest.approx(effort_of_pid(start, wind, gain), abs=1e-3)


def test_the_control_loop_balances_the_pendulum():
    check_episodes(printed_by("control_loop"), gain=120)


def test_the_control_loop_takes_an_archive_with_state_of_its_own(tmp_path):
    class Policy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.reset()

        def forward(self, angle):
            speed = (angle - self.last) / 0.005 if self.steps else torch.zeros(1)
            self.last, self.steps = angle.clone(), self.steps + 1
            self.integral += angle * 0.005
            return -(100 * angle + 18 * speed + 216 * self.integral).clamp(-40, 40)

        @torch.jit.export
        def reset(self):
            self.last, self.integral, self.steps = torch.zeros(1), torch.zeros(1), 0

    torch.jit.script(Policy()).save(tmp_path / "policy.pt")
    check_episodes(printed_by("control_loop", tmp_path / "policy.pt"), gain=100)


@needs_linux
def test_the_control_loop_in_cpp_balances_the_pendulum(tmp_path):
    pytest.importorskip("torch")
    make_example_library("cpp", folder=tmp_path)
    program = build(EXAMPLES / "cpp/control_loop.cpp", folder=tmp_path)
    check_episodes(run(program, folder=tmp_path).splitlines(), gain=120)
    check_episodes(run(program, "libpolicy.so", 100, folder=tmp_path).splitlines(), gain=100)


@needs_linux
def test_the_surrogate_in_fortran_steps_as_pytorch_does(tmp_path):
    column, level = torch.arange(1, 5).double()[:, None], torch.arange(1, 7).double()
    temperature, humidity, rain = 295 + 2 * column - 11 * level, 0.002 * (column + 4) / level, 0
    physics = make_example_library("fortran", folder=tmp_path)["Physics"]().double()
    for _ in range(12):
        warming, more = physics(temperature, humidity, 0.5)
        temperature, rain = temperature + warming, rain + more
    program = build(EXAMPLES / "fortran/surrogate.f90", before=["relight.f90"], folder=tmp_path)
    found = np.array([*map(numbers_in, run(program, folder=tmp_path).splitlines())])
    expected = torch.column_stack([rain, temperature]).detach().numpy()
    assert found == pytest.approx(expected, rel=0, abs=1e-6)


@pytest.fixture
def beam(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("beam_search")


# Longer sentences could have the same pairs of words in another order, and so tie.
LONGEST = 4


def every_sentence(logits, stop, is_per_word):
    """With its log probability, best first."""
    table = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    others = [word for word in range(len(table)) if word != stop]
    bodies = (body for count in range(LONGEST) for body in itertools.product(others, repeat=count))
    scored = [([*body, stop], float(table[[stop, *body], [*body, stop]].sum())) for body in bodies]
    return sorted(scored, key=lambda each: -each[1] / (len(each[0]) if is_per_word else 1))


def test_a_wide_beam_finds_the_best_sentences_where_a_narrow_one_does_not():
    lines = printed_by("beam_search")
    sentences = [re.split(r"\d  ", line)[1] for line in lines]
    assert sentences == ["the cat sat .", "the cat sat .", "we won .", "a fox ran far away ."]
    # Of the text's 11 sentences, 6 start with "the", 4 of those go on with "cat", and so on.
    chances = [6 / 11 * 4 / 6 * 2 / 4] * 2 + [3 / 11, 2 / 11]
    assert [numbers_in(line)[0] for line in lines] == pytest.approx(np.log(chances), abs=0.05)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_beam_with_room_for_everything_is_an_exhaustive_search(beam, engine):
    search = relight.script(beam.beam_search.__wrapped__, engine=engine)
    logits = floats(4, 4, dtype=float)
    for ranking in beam.Ranking:
        found = search(logits, 1000, LONGEST, ranking)
        assert {type(each) for each in found} == {beam.Hypothesis}
        expected = every_sentence(logits, beam.STOP, ranking is beam.Ranking.PER_WORD)
        assert_same(found, expected)


def test_the_beam_search_is_the_same_in_python_and_saved_in_pytorch(beam, tmp_path):
    (logits,) = to_torch([floats(9, 9, dtype=float)])
    logits[:, beam.STOP] += 1
    printed_by("beam_search", tmp_path / "search.pt")
    loaded, theirs = relight.load(tmp_path / "search.pt"), torch.jit.load(tmp_path / "search.pt")
    for width, ranking in itertools.product((2, 5, 20), beam.Ranking):
        expected = beam.beam_search.__wrapped__(logits, width, LONGEST, ranking)
        assert expected
        for search in (beam.beam_search, loaded, theirs):
            assert_same(search(logits, width, LONGEST, ranking), expected)


def test_the_custom_class_loads_with_its_state():
    moods = {"Good, GOOD; awful?": 1 + 1 - 2, "so dull": -1, "wonderful": 2, "": 0}
    expected = [f"{1 / (1 + math.exp(-mood)):.3f}  {review}" for review, mood in moods.items()]
    assert printed_by("custom_class", *moods) == expected


def test_the_dask_job_finds_where_its_points_came_from():
    pytest.importorskip("distributed")
    *centres, summary = printed_by("dask_batch")
    # Each is the mean of some 53,000 points with a deviation of 0.5, and so is good to 0.002.
    found = np.array([numbers_in(line) for line in centres])
    assert found == pytest.approx(np.array([[-4, 0], [1, 5], [3, -2]]), abs=0.01)
    assert summary.startswith("160000 points")
