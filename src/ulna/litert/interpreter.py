"""`Interpreter` and `SignatureRunner`."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from enum import Enum
from operator import index as integer
from typing import Any

import numpy as np

from ulna.core import Array, Error
from ulna.litert.delegate import Delegate
from ulna.litert.details import aliases, model_table
from ulna.litert.engine import Engine
from ulna.litert.subgraph import Subgraph
from ulna.options import ON_THE_HOST
from ulna.runtime.source import opened
from ulna.substitution import overruled

Details = dict[str, Any]


class OpResolverType(Enum):
    """Chooses among LiteRT's kernels, and has no effect on Ulna's."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """A TFLite model. `allocate_tensors` compiles it, and as in LiteRT it has one thread unless it is given more."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        if bool(model_path) == bool(model_content):
            raise ValueError("give either model_path or model_content")
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise ValueError(f"num_threads is {num_threads!r}; it needs to be a whole number from 1")
        delegates = list(experimental_delegates or ())
        if foreign := [x for x in delegates if not isinstance(x, Delegate)]:
            raise ValueError(f"{foreign[0]!r} is not a delegate that ulna.litert.load_delegate gave")
        given = {"backends": ON_THE_HOST, "threads": num_threads or 1}
        given |= delegates[0].load_options if delegates else {}
        try:
            source, options = opened(model_path or model_content or b"", overruled(given))
            assert source.file
            model = model_table(source.file)
            engine = Engine(source, options, delegates[0].compiling if delegates else nullcontext)
            self._subgraphs = [
                Subgraph(engine, number, table, experimental_preserve_all_tensors and not number)
                for number, table in enumerate(model.subgraphs)
            ]
            self._signatures = {
                x.key: (self._subgraph(x.subgraph), aliases(x.inputs), aliases(x.outputs))
                for x in model.signatures
            }
        except Error as error:
            raise ValueError(str(error)) from None
        self._main = self._subgraph(0)

    def _subgraph(self, number: int) -> Subgraph:
        if not 0 <= number < len(self._subgraphs):
            raise ValueError(f"there is no subgraph {number}; the model has {len(self._subgraphs)}")
        return self._subgraphs[number]

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        """With `strict`, only the axes that the file leaves open may change."""
        self._main.resize(integer(input_index), tuple(map(int, tensor_size)), strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(integer(tensor_index), value)

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy of any tensor, even one within the model."""
        return self._subgraph(subgraph_index).get(integer(tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor itself. Call it anew after each other call of the interpreter."""
        return lambda: self._main.get(integer(tensor_index))

    def reset_all_variables(self) -> None:
        self._main.reset_variables()

    def get_input_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.inputs))

    def get_output_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        subgraph = self._subgraph(subgraph_index)
        return list(map(subgraph.details, range(len(subgraph))))

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(inputs), "outputs": list(outputs)}
            for key, (_, inputs, outputs) in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        """The key may be left out if the model has only one signature."""
        known = list(self._signatures)
        key = known[0] if signature_key is None and len(known) == 1 else signature_key
        if key is None or key not in known:
            raise ValueError(f"signature_key is {signature_key!r}; the model's signatures are {known}")
        return SignatureRunner(*self._signatures[key])


class InterpreterWithCustomOps(Interpreter):
    def __init__(self, custom_op_registerers: Sequence[object] | None = None, **options: Any) -> None:
        if custom_op_registerers:
            raise ValueError(f"Ulna cannot run the custom operators of {list(custom_op_registerers)}")
        super().__init__(**options)


class SignatureRunner:
    """Calling it with a signature's inputs by name resizes, allocates and runs its subgraph."""

    def __init__(self, subgraph: Subgraph, inputs: dict[str, int], outputs: dict[str, int]) -> None:
        self._subgraph, self._inputs, self._outputs = subgraph, inputs, outputs

    def __call__(self, /, **feed: Array) -> dict[str, Array]:
        if feed.keys() != self._inputs.keys():
            raise ValueError(
                f"the inputs {list(feed)} are given, but the signature takes {list(self._inputs)}"
            )
        for name, index in self._inputs.items():
            self._subgraph.resize(index, np.shape(feed[name]))
        self._subgraph.allocate()
        for name, index in self._inputs.items():
            self._subgraph.set(index, feed[name])
        self._subgraph.invoke()
        return {name: self._subgraph.get(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}
