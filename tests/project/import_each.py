"""Imports each module of a package as the first import of a program, and prints how each went.

Usage: import_each.py PACKAGE CACHE [LIBRARY...]. To save time, the libraries are imported once, and
bytecode is kept in the folder CACHE.

`import a.b.c` runs `a`, then `a.b`, then `a.b.c`. So a child process imports a package, and then
forks a child of its own for each module in it.
"""

import gc
import importlib
import os
import pkgutil
import sys


def try_import(name):
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        module = importlib.import_module(name)
    except Exception as error:
        print(name, repr(error), flush=True)
    else:
        print(name, "ok", flush=True)
        for each in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
            if each.name in sys.modules and not each.ispkg:
                print(each.name, "ok", flush=True)
            elif not each.name.endswith(".__main__"):
                try_import(each.name)
    os._exit(0)


if __name__ == "__main__":
    package, cache, *libraries = sys.argv[1:]
    for library in libraries:
        importlib.import_module(library)
    sys.pycache_prefix, sys.dont_write_bytecode = cache, False
    # Otherwise each child's collector copies every page of the libraries.
    gc.freeze()
    try_import(package)
