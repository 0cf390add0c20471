"""The options of a session and of a run. Most only tune ONNX Runtime, so they are kept and have no effect."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from ulna.onnxruntime import errors


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class OrtMemoryInfo:
    """For `create_and_register_allocator`."""

    def __init__(self, name: str, allocator: OrtAllocatorType, device_id: int, memory: OrtMemType) -> None:
        self.name, self.allocator_type, self.device_id, self.mem_type = name, allocator, device_id, memory


class OrtArenaCfg:
    """For `create_and_register_allocator`."""

    def __init__(self, *settings: Any) -> None:
        self.settings = settings


def _refuse(call: str, advice: str) -> NoReturn:
    raise errors.NotImplemented.of(f"{call} would change the answers, and Ulna does not have it; {advice}")


@dataclass(slots=True, eq=False)
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no entry {key!r}")
        return self._entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions(_Options):
    """`intra_op_num_threads` is Ulna's `threads`."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _axis_sizes: dict[str, int] = field(default_factory=dict)
    _providers: dict[str, dict[str, str]] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._axis_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Such an axis stays open."""

    def add_provider(self, name: str, options: dict[str, str]) -> None:
        self._providers[name] = options

    def has_providers(self) -> bool:
        return bool(self._providers)

    def register_custom_ops_library(self, path: str) -> NoReturn:
        _refuse(f"register_custom_ops_library({path!r})", "export the model with standard operators")

    def add_initializer(self, name: str, value: Any) -> NoReturn:
        _refuse(f"add_initializer({name!r})", "put the weights in the model, or feed them as an input")

    def add_external_initializers(self, *arguments: Any) -> NoReturn:
        _refuse("add_external_initializers", "keep the weights in files beside the model")

    def add_external_initializers_from_files_in_memory(self, *arguments: Any) -> NoReturn:
        _refuse(
            "add_external_initializers_from_files_in_memory", "keep the weights in files beside the model"
        )


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    """`terminate` stops a run from starting, but not one that is under way."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        _refuse("add_active_adapter", "feed the adapter's parameters as inputs")
