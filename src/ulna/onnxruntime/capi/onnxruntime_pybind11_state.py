"""The errors, the options and the functions."""

from ulna.onnxruntime.environment import *
from ulna.onnxruntime.errors import *
from ulna.onnxruntime.options import *
