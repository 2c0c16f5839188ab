"""The second depth of `accelerate`: kernels for single e3nn modules, inside any model's forward.

A model gathers, multiplies and sums in separate lines of its own code. So the first two only note
what they would compute (`deferred`, `forms`), and the sum runs all three as one kernel (`rules`).
"""
