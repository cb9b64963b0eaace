"""Python `ast` to graph. These modules compile saved code, and `python` compiles source."""
