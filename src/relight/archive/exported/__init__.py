"""Reads the `.pt2` files of `torch.export`.

Start at `reader`. `package` finds the programs in each kind of container. `schema` decodes one
from JSON, with `graphs`, `signatures` and `expressions`, and `modules` builds its module around
the tensors that `weights` reads.
"""
