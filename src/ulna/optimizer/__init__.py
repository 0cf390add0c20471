"""Places layers on backends, runs their rewrites and plans their memory. It compiles nothing.

Each layer goes to the first backend that takes every primitive it lowers to, and consecutive layers on one backend
are a part. Each tensor of a part gets a view of the arena, at an offset planned from its lifetime. The pieces of a
Concat or a Splitter lie within their parent wherever their types match and their kernels can address them.
"""

from ulna.optimizer.placement import Verdict, verdicts
from ulna.optimizer.plan import make_plan
from ulna.optimizer.steps import Control, Plan, Step

__all__ = ["Control", "Plan", "Step", "Verdict", "make_plan", "verdicts"]
