import pytest
from support.archives.mutations import check_outcomes
from support.archives.specimens import specimens, unusual_specimens
from support.exported.specimens import specimens as exported_specimens


@pytest.mark.parametrize("start", range(0, 10_000, 2500))
def test_damaged_archives_give_only_relight_errors(start, tmp_path):
    check_outcomes(specimens(), range(start, start + 2500), tmp_path)


@pytest.mark.parametrize("start", range(0, 5000, 2500))
def test_damaged_programs_give_only_relight_errors(start, tmp_path):
    check_outcomes(exported_specimens(), range(start, start + 2500), tmp_path)


def test_damaged_unusual_tensors_give_only_relight_errors(tmp_path):
    check_outcomes(unusual_specimens(), range(1500), tmp_path)


def test_damaged_source_gives_only_relight_errors(tmp_path):
    check_outcomes([], range(2000), tmp_path)
