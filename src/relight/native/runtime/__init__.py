"""What compiled code stands on. It is written as routines, and needs only the C library.

Start at `values`, which lays out what a program computes with, and `context`, which is all that
a call knows of the world around it. `memory` and `collector` manage the heap, and `sites` says how
one piece of code calls another. `tables` runs the steps of a plan, with sizes from `formulas`.
"""
