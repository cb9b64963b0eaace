"""Splits a function into a host graph and the regions that it calls.

    while order.numel() > 0:                     while order.numel() > 0:
        best = int(order[0])                         best = int(order[0])
        keep.append(best)                            keep.append(best)
        near = overlap(boxes[best], boxes[order])    order = region_1(boxes, best, order)
        order = order[near < 0.4]

Start at `outliner`, and then `outline`, which builds both. `placement` decides which nodes the host
keeps, from what `variation` finds to change between runs and what `expectations` guesses of the
branches. Those two affect only speed. `preparation` makes the graph that they all work on,
`spans` finds the nodes that must stay together, and `copying` the values that each region makes
for itself.
"""
