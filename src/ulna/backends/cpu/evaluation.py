"""The native code that reads a `SizeTable`."""

from ulna.backends.cpu.abi import LARGEST_COUNT
from ulna.backends.cpu.sizing import OPERATIONS, ROW
from ulna.loops import BOOL, F64, I64, INDEX, Kernel, Pointer, Register


def bind_sizes(k: Kernel, table: Pointer, symbols: Pointer, values: Pointer, words: Pointer) -> Register:
    """Puts each line's value in `values`, and gives whether the sizes fit. Only then does it patch the words."""
    lines, bounds, patches = (table.load(at) for at in range(ROW))
    fits = k.variable(k.literal(True, BOOL))
    with k.loop(lines) as line:
        value = _value(k, table + (line + 1) * ROW, symbols, values)
        fits.value = (value >= -LARGEST_COUNT) & (value <= LARGEST_COUNT)
        k.leave_if(~fits.value)
        values.store(line, value.cast(INDEX))
    with k.loop(fits.value.select(bounds, 0)) as number:
        row = table + (lines + number + 1) * ROW
        value = values.load(row.load())
        fits.value &= (value >= 0) & (value <= row.load(1))
    with k.loop(fits.value.select(patches, 0)) as number:
        row = table + (lines + bounds + number + 1) * ROW
        words.store(row.load(1), values.load(row.load()))
    return fits.value


def _value(k: Kernel, row: Pointer, symbols: Pointer, values: Pointer) -> Register:
    """No earlier value is past `LARGEST_COUNT`, so only a product can overflow, and it is then made to be past it."""
    operation, value = row.load(), k.variable(row.load(1).cast(I64))
    with k.when(operation.equal(OPERATIONS.index("symbol"))):
        value.value = symbols.load(row.load(1)).cast(I64)
    with k.when(operation >= OPERATIONS.index("add")):
        x, y = (values.load(row.load(at)).cast(I64) for at in (1, 2))
        is_huge = abs(x.cast(F64) * y.cast(F64)) > 2.0 * LARGEST_COUNT
        results = {
            "multiply": is_huge.select(LARGEST_COUNT + 1, x * y),
            "min": x.minimum(y),
            "max": x.maximum(y),
        }
        value.value = x + y
        for name, result in results.items():
            value.value = operation.equal(OPERATIONS.index(name)).select(result, value.value)
        with k.when(operation.equal(OPERATIONS.index("floor"))):
            divisor = y.equal(0).select(1, y)
            rounds_up = (x % divisor).not_equal(0) & ((x ^ divisor) < 0)
            value.value = y.equal(0).select(0, x // divisor - rounds_up.cast(I64))
    return value.value
