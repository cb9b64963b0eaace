"""Compiles some methods of a module into a C library.

    methods ─ coverage ─ contents ─ image ─┬─ objects ─ linking ─ libvad.so
                                kernels, host programs, runtime, interface

`coverage` finds every plan and host program that calls may need. `contents` writes those and the
module's values into an `image` of static data, `objects` compiles it with all the code that it
names, and `linking` makes the file. `interface` is the code behind the C functions, which
`bindings/relight.h` declares. `signatures` and `header` describe one library. Start at `building`.
"""
