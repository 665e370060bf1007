"""Diagnosis names the process parameters behind a signal.

Start with `diagnoser`, which gives the interface. `cart`, `cascade`, `dynamic` and `per_parameter` each implement
it, and `selection` chooses among them by cross-validation.
"""
