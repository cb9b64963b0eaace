"""Two small libraries, and a C program that checks both against PyTorch's answers."""

import io
import subprocess

import torch

import relight

NAMES = "first", "second"
# Its status is 0, that of a `create` that failed, or 100 for anything else.
PROGRAM = r"""
#include "libfirst.h"
#include "libsecond.h"
#include "expected.h"

#ifdef OPEN
#include <dlfcn.h>
static const relight_model *opened(const char *path) {
    return ((relight_entry)dlsym(dlopen(path, RTLD_NOW | OPEN), RELIGHT_ENTRY))();
}
const relight_model *first_model(void) { return opened("./libfirst.so"); }
const relight_model *second_model(void) { return opened("./libsecond.so"); }
#endif

static bool are_close(const float *found, const float *expected) {
    for (int index = 0; index < 3; index++)
        if (!(found[index] - expected[index] < 1e-5f && expected[index] - found[index] < 1e-5f))
            return false;
    return true;
}

int main(void) {
    relight_instance *first, *second;
    float found[2][3];
    relight_status status = first_create(&first);
    if (status == RELIGHT_OK) status = second_create(&second);
    if (status != RELIGHT_OK) {
        bool is_explained = strlen(first_error(first)) > 0;
        first_destroy(first);
        return is_explained ? status : 100;
    }
    if (first_model()->set_threads(first, 2) || second_model()->set_threads(second, 3) ||
        first_forward(first, input, found[0]) || second_forward(second, input, found[1]) ||
        strcmp(first_model()->name, "first") || strcmp(second_model()->name, "second"))
        return 100;
    first_destroy(first);
    second_destroy(second);
    return are_close(found[0], first_answer) && are_close(found[1], second_answer) ? 0 : 100;
}
"""


def _array(name, values):
    return f"static const float {name}[] = {{{', '.join(map(str, values.tolist()))}}};\n"


def write_two_libraries(folder, suffixes, targets=(None, None)):
    """They have the same code and other weights. The program is `main.c`."""
    x = torch.randn(5)
    arrays = [_array("input", x)]
    for name, target in zip(NAMES, targets):
        model = torch.jit.trace(torch.nn.Sequential(torch.nn.Linear(5, 3), torch.nn.Tanh()), x)
        module = relight.load(io.BytesIO(model.save_to_buffer()))
        for suffix in suffixes:
            relight.compile(
                module, folder / f"lib{name}{suffix}", [("forward", (x.numpy(),))], target
            )
        arrays.append(_array(f"{name}_answer", model(x)))
    (folder / "expected.h").write_text("".join(arrays))
    (folder / "main.c").write_text(PROGRAM)


def output_of(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


STATIC = "libfirst.a", "libsecond.a"
SYSTEM = "-lm", "-lpthread"
# What gcc is given after `main.c`.
WAYS = {
    "opened apart": ("-DOPEN=RTLD_LOCAL", "-ldl"),
    "opened into one scope": ("-DOPEN=RTLD_GLOBAL", "-ldl"),
    "shared": ("libfirst.so", "libsecond.so", "-Wl,-rpath,$ORIGIN"),
    "static": (*STATIC, *SYSTEM),
    "static, whole": ("-Wl,--whole-archive", *STATIC, "-Wl,--no-whole-archive", *SYSTEM),
    "static, at a fixed address": ("-no-pie", *reversed(STATIC), *SYSTEM),
    "one of each": ("libfirst.a", "libsecond.so", "-Wl,-rpath,$ORIGIN", *SYSTEM),
}


def link_with_gcc(folder, way):
    """A linker warns of an object that asks for an executable stack."""
    output_of(folder, "gcc", "-Wl,--fatal-warnings", "-o", "main", "main.c", *WAYS[way])
    return folder / "main"
