"""relight runs, on machine code, on other processors and on Windows."""

import pytest
from machines import chosen, python, run_tests
from support.corpus import CORPUS, needs_corpus

MACHINES = chosen("aarch64", "nehalem", "windows")
# qemu makes LLVM about eight times slower, so this is a part of the tests of scalar code.
SCALAR_CODE = [
    *("test_division_of_random_numbers_rounds_as_python_does", "test_powers", "test_programs"),
    *("test_sorting_is_stable_at_every_length", "test_named_tuples_keep_their_class"),
    *("test_tagged_numbers", "test_raising_and_catching", "test_lists_keep_their_identity"),
    *("test_recursion_that_is_too_deep_gives_up", "test_recursion_can_be_interrupted"),
]
HOST_PROGRAMS = [
    "test_no_node_goes_to_python",
    "test_the_program_goes_on_after_python_has_run_a_node",
    "test_an_error_keeps_its_class_text_and_stack_and_the_writes_before_it",
    "test_python_says_what_recursion_is_too_deep",
]
SUITES = {
    "archives": ["tests/platforms/on_machine.py"],
    "the rest": [
        "tests/native/test_processors.py",
        "tests/native/test_narrow_products.py::test_codes_give_exact_sums",
        "tests/native/test_adapter.py",
        "tests/native/test_linking.py::test_equal_programs_share_their_code",
        "tests/api/objects/test_signal_handlers.py::test_in_a_plans_numpy_step",
        "tests/api/objects/test_signal_handlers.py::test_in_a_poll_of_scalar_code",
        "tests/api/objects/test_signal_handlers.py::test_while_the_caller_waits_for_the_compiler",
        *(f"tests/native/test_source_scalar_code.py::{name}" for name in SCALAR_CODE),
        *(f"tests/native/test_host_programs.py::{name}" for name in HOST_PROGRAMS),
    ],
}


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("machine", MACHINES)
def test_suite_passes(machine, suite):
    run_tests(machine, *SUITES[suite])


@needs_corpus
@pytest.mark.parametrize("machine", MACHINES)
def test_the_corpus_passes_with_default_settings(machine):
    python(machine, CORPUS / "check.py", "archives")
