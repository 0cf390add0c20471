"""Loads and runs models.

A model is compiled with its open axes left open, into a `Variant`, whose guards say which sizes it serves. `Variants`
is the set of them, and a `Binding` is one variant at the sizes of a run. Where shapes depend on data, the graph ends
early with a `Remainder`, and the next `Stage` takes those values as open sizes of its own. A state is a hidden input
and output, and a TFLite model's signatures are entries that share one set of states. `carry` keeps a model's own
outputs for its next run.

A model that runs on `cpu` alone starts warm: its variants are read from the cache with no import,
and on Linux, for x86-64 and AArch64, with no llvmlite.
"""
