"""Python runs this as it starts under `ulna exec`, which puts its folder first in PYTHONPATH.

It imports neither Ulna nor NumPy, so a program can still set the variables that they read on import.
"""

import os
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location

folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != folder]

# A child process may be the Python of another environment, which has no Ulna.
if find_spec("ulna"):
    spec = spec_from_file_location("ulna_finder", os.path.join(os.path.dirname(folder), "finder.py"))
    assert spec and spec.loader
    spec.loader.exec_module(finder := module_from_spec(spec))
    finder.install()

# Then the installation's own file of this name runs, which this one has hidden.
this = sys.modules.pop(__name__)
if find_spec(__name__):
    import_module(__name__)
sys.modules.setdefault(__name__, this)
