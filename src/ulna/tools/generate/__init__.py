"""Generates text with a language model, from the folder that Optimum or ONNX Runtime GenAI exports."""

from ulna.tools.generate.generator import Generator, Speed

__all__ = ["Generator", "Speed"]
