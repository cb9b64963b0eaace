"""Types, subtyping and schemas.

Start at `structural`, which has the base class and types such as `List[int]`. `nominal` has those
that are declared by name, and `python` those that archives lack. `subtyping` relates them all.
`schema` has signatures, which `parsing` reads.
"""
