"""ONNX Runtime's classes of error. They have its prefix, and then Ulna's message."""


class _Status(Exception):
    status: str
    """Its number and its name."""

    @classmethod
    def of(cls, reason: object) -> "_Status":
        return cls(f"[ONNXRuntimeError] : {cls.status} : {reason}")


class Fail(_Status):
    status = "1 : FAIL"


class InvalidArgument(_Status):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(_Status):
    status = "3 : NO_SUCHFILE"


class NoModel(_Status):
    status = "4 : NO_MODEL"


class EngineError(_Status):
    status = "5 : ENGINE_ERROR"


class RuntimeException(_Status):
    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(_Status):
    status = "7 : INVALID_PROTOBUF"


class ModelLoaded(_Status):
    status = "8 : MODEL_LOADED"


class NotImplemented(_Status):
    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(_Status):
    status = "10 : INVALID_GRAPH"


class EPFail(_Status):
    status = "11 : EP_FAIL"
