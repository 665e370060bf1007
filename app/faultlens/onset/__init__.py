"""Onset dates the change behind a signal.

`scan` is the default method, and compares a series with the `reference` distribution of Phase I. `abrupt` dates the
changes that need no statistics, and `network` is the published method for subgroups.
"""
