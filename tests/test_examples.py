import re
import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[1] / "examples" / "speech_segments.py"
# speech.wav joins three clips of these lengths, each of which starts with 0.7 s of silence.
CLIPS = [3.086, 2.528, 2.139]


def test_finds_one_segment_in_each_sentence():
    printed = subprocess.run(
        [sys.executable, DEMO], capture_output=True, text=True, check=True
    ).stdout
    segments = re.findall(r"speech from +([\d.]+) s to +([\d.]+) s", printed)
    assert len(segments) == len(CLIPS)
    for number, (start, end) in enumerate(segments):
        assert abs(float(start) - (sum(CLIPS[:number]) + 0.7)) < 0.15
        assert float(start) + 1 < float(end) < sum(CLIPS[: number + 1])
    assert "us per chunk" in printed
