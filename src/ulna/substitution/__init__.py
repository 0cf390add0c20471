"""Puts Ulna in the place of other engines, for programs that import them.

`finder` answers the imports. Under `ulna exec`, every Python that starts runs `startup/sitecustomize.py`, which
installs the finder, and the options of `ulna.load` travel in the environment.
"""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ulna.core import InputError
from ulna.options import Options
from ulna.store.tuning import Tuning
from ulna.substitution import finder

_VARIABLE = "ULNA_LOAD_OPTIONS"
_VERBOSE = "ULNA_LOG_COMPILES"
_OF_ONE_MODEL = ("shapes", "signature", "outputs", "carry", "keep_float32")

_chosen: dict[str, Any] = {}


def stand_in(**options: Any) -> None:
    """From now on, importing ONNX Runtime, LiteRT's interpreter or PyArmNN gives Ulna's module.

    The options are those of `ulna.load`, and overrule the program's own for every model.
    """
    _chosen.update(_checked(options))
    finder.install()


def overruled(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that a program's calls amount to, with those of `ulna exec` and of `stand_in` over them."""
    if os.environ.get(_VERBOSE) and not (logger := logging.getLogger("ulna")).handlers:
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False  # Or a program that sets up its own log would print each line twice.
    inherited = json.loads(os.environ.get(_VARIABLE, "{}"))
    if "tuning" in inherited:
        inherited["tuning"] = Tuning(file=inherited["tuning"], mode="use")
    return {**options, **inherited, **_chosen}


def environment(options: Mapping[str, Any]) -> dict[str, str]:
    """This process's variables, changed so that Ulna stands in for any Python that starts with them.

    If the `ulna` logger reports compiles here, it will there too.
    """
    record = _checked(options)
    if "tuning" in record:
        record["tuning"] = os.path.abspath(record["tuning"].path)
    path = filter(None, [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")])
    verbose = {_VERBOSE: "1"} if logging.getLogger("ulna").isEnabledFor(logging.INFO) else {}
    return {**os.environ, **verbose, "PYTHONPATH": os.pathsep.join(path), _VARIABLE: json.dumps(record)}


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    if own := [name for name in _OF_ONE_MODEL if name in given]:
        raise InputError(f"{own[0]} is an option for one model, and a program may load several; leave it out")
    Options.of(given)
    return given
