"""Kernels for single e3nn modules, inside any model's own forward.

A model gathers, multiplies and sums in separate lines of its code. So the first two only note what
they would compute (`deferred`, `forms`), and the sum runs all three as one kernel (`rules`). Each
tensor still has its node in the graph, and its gradient for whoever can see it (`gradients`).
"""
