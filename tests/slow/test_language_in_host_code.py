"""The host compiler is total: each `case_` function, forced through it, does what CPython does."""

import numpy as np
import pytest
from support.host_programs import all_in_host_code
from support.language_cases import assert_identical, cases, outcome

import relight


@pytest.mark.parametrize("function", list(cases()))
def test_case_as_a_host_program(function):
    expected = outcome(function)
    with all_in_host_code(), np.errstate(all="ignore"):
        script = relight.script(function, engine="native")
        for _ in range(2):
            assert_identical(outcome(script), expected)
