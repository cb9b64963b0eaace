"""The `Compiler` of one function, and what any code that emits nodes needs with it.

That is control flow, loops, arguments, iterables, constants and the table of handlers. Start at
`compiler`. `recursion` lists the methods by which lower groups call higher ones.
"""
