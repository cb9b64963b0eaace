"""A share of what tests/slow/test_many_mutations.py does."""

from support.archives.mutations import check_outcomes
from support.archives.specimens import specimens


def test_damaged_archives_give_only_relight_errors(tmp_path):
    check_outcomes(specimens(), range(300), tmp_path)


def test_damaged_source_gives_only_relight_errors(tmp_path):
    check_outcomes([], range(100), tmp_path)
