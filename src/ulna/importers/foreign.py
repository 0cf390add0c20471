"""Recognizes the files that are often taken for a model, so that a refusal can say what each one is."""

import re

_EXPORT = "export the model to ONNX or TFLite"
_ZIP = rb"\0*PK\x03\x04"  # MediaPipe pads the start of its archives.
_KINDS = {
    rb"..\0\0ORTM": "is in ONNX Runtime's own .ort format; load the .onnx file that it was made from",
    rb"..\0\0ET\d\d": f"is an ExecuTorch program; {_EXPORT}",
    rb"\x1f\x8b": "is compressed with gzip; unpack it with `gunzip`, or with `tar xf` if it is a .tar.gz",
    rb"BZh\d": "is compressed with bzip2; unpack it first",
    rb"\xfd7zXZ": "is compressed with xz; unpack it first",
    rb"\x28\xb5\x2f\xfd": "is compressed with zstd; unpack it first",
    rb"[ -~].{256}ustar": "is a tar archive; unpack it with `tar xf`, and load the model inside",
    _ZIP: f"is a zip archive. Unzip it if it holds a model; if it is PyTorch's or Keras's, {_EXPORT}",
    rb"\x89HDF": f"is an HDF5 file, such as Keras writes; {_EXPORT}",
    rb"GGUF": f"is a GGUF file, for llama.cpp; {_EXPORT}",
    rb"LITERTLM": f"is a LiteRT-LM bundle; {_EXPORT}",
    rb'....\0{4}\{"': f"is a safetensors file, which has weights but no layers; {_EXPORT}",
    rb"version https://git-lfs": "is only a pointer to the model; fetch it with `git lfs pull`",
    rb"(?i:\s*<(!doctype html|html))": "is a web page; download the model that it links to",
}


def describe(data: memoryview) -> str | None:
    """What the file is and what to do about it, to follow its name."""
    start = bytes(data[:512])
    # An archive lists its members at its end. A language model's have names such as TF_LITE_PREFILL_DECODE.
    if re.match(_ZIP, start) and re.search(rb"\.tflite|TF_LITE_", data[-(1 << 16) :]):
        return (
            "is a zip archive of TFLite models, as a MediaPipe .task bundle is; "
            "unzip it, and load the models inside"
        )
    return next((kind for pattern, kind in _KINDS.items() if re.match(pattern, start, re.DOTALL)), None)
