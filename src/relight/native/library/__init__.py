"""Compiles some methods of a module into a C library.

    methods ─ coverage ─ contents ─ image ─┬─ objects ─ linking ─ libvad.so
                                kernels, host programs, runtime, interface

`coverage` finds every plan and host program that calls may need. `contents` writes those and the
module's values into an `image` of static data, `image_objects` and `objects` make object files of
that and of the code that it names, and `linking` makes the library. `interface` is the code behind
the C functions, which `bindings/relight.h` declares. `signatures` and `header` describe one
library. Start at `building`.
"""
