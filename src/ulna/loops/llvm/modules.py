"""Puts rendered functions and data together as the text of a module."""

from ulna.core import frozen


@frozen
class Function:
    """`text` follows the function's name, so that equal kernels have equal texts."""

    result: str
    text: str
    declarations: frozenset[str]


def module(functions: dict[str, Function], private: frozenset[str] = frozenset(), core: str = "") -> str:
    """The text of a module that defines these functions by name."""
    declarations = sorted({line for function in functions.values() for line in function.declarations})
    definitions = (
        f"define {'internal ' * (name in private)}{function.result} @{name}{function.text}"
        for name, function in functions.items()
    )
    tuning = f' "tune-cpu"="{core}"' if core else ""
    return "\n".join(
        [*definitions, *declarations, f'attributes #0 = {{ nounwind "no-builtins"{tuning} }}', ""]
    )


def blank(name: str, marker: bytes, nbytes: int) -> str:
    """Defines read-only memory that starts with the marker, so that it can be filled in the object file."""
    first, rest = f"[{len(marker)} x i8]", f"[{nbytes - len(marker)} x i8]"
    escaped = "".join(f"\\{byte:02x}" for byte in marker)
    contents = f'{{{first} c"{escaped}", {rest} zeroinitializer}}'
    return f"@{name} = internal constant {{{first}, {rest}}} {contents}, align 64\n"
