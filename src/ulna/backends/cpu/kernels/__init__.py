"""The kernels that only `cpu` has, and the parts that they share. `recipes` chooses among them."""
