"""Loads and runs models.

A graph has fixed shapes, so a network compiles one for each set of input shapes, from a fresh import. Where shapes
depend on data, the graph ends early with a `Remainder`, which goes on importing once the values are known. A state is
a hidden input and output, and a TFLite model's signatures are entries that share one set of states.

A model that runs on `cpu` alone starts warm: it is mapped from the cache with no import,
and on x86-64 Linux with no llvmlite.
"""
