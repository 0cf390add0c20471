"""Products with compressed weights, which are decoded in registers or one panel at a time.

product     The tasks, and the tiles that multiply floats.
rounding    Where the model allows it, a step that first rounds each block of x to 8 bits.
integers    The tiles that multiply those by the codes, with the instruction set's dot product.
"""
