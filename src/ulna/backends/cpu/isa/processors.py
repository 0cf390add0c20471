"""Processors by the names that compilers give them, and the fastest instruction set of each.

LLVM has no way to ask what a processor can do, and a name that it does not know can abort the process.
So it is told only the names in `SCHEDULED`, and only to order instructions.
"""

import re

_NAMES = {
    "sse2": "x86-64 k8 core2 atom bonnell btver1 amdfam10",
    "portable": """
        x86-64-v2 penryn nehalem westmere sandybridge ivybridge silvermont goldmont goldmont-plus tremont
        btver2 bdver1 bdver2 bdver3""",
    "avx2": "x86-64-v3 haswell broadwell skylake bdver4 znver1 znver2 znver3",
    "avxvnni": """
        alderlake raptorlake meteorlake arrowlake lunarlake pantherlake gracemont sierraforest grandridge
        clearwaterforest""",
    "avx512": "x86-64-v4 skylake-avx512 cannonlake",
    "avx512vnni": """
        cascadelake cooperlake icelake-client icelake-server tigerlake rocketlake sapphirerapids
        emeraldrapids graniterapids diamondrapids znver4 znver5""",
    "neon": """
        cortex-a34 cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73 a64fx carmel kryo falkor thunderx
        thunderx2t99 exynos-m3 apple-a7 apple-a8 apple-a9 apple-a10 apple-a11 apple-a12""",
    "dotprod": """
        cortex-a55 cortex-a65 cortex-a65ae cortex-a75 cortex-a76 cortex-a76ae cortex-a77 cortex-a78
        cortex-a78ae cortex-a78c cortex-x1 cortex-x1c cortex-r82 neoverse-e1 neoverse-n1 tsv110 exynos-m4
        exynos-m5 apple-a13 apple-a14 apple-m1""",
    "i8mm": """
        cortex-a320 cortex-a510 cortex-a520 cortex-a710 cortex-a715 cortex-a720 cortex-a725 cortex-x2
        cortex-x3 cortex-x4 cortex-x925 c1-nano c1-pro c1-premium c1-ultra neoverse-n2 neoverse-n3
        neoverse-v1 neoverse-v2 neoverse-v3 ampere1 ampere1a ampere1b cobalt-100 grace gb10 oryon-1
        apple-a15 apple-a16 apple-a17 apple-a18 apple-a19 apple-m2 apple-m3 apple-m4 apple-m5""",
}

PROCESSORS = {name: own for own, names in _NAMES.items() for name in names.split()}

_SCHEDULED = """
    cortex-a35 cortex-a53 cortex-a55 cortex-a57 cortex-a72 cortex-a73 cortex-a75 cortex-a76 cortex-a77 cortex-a78
    cortex-a510 cortex-a520 cortex-a710 cortex-a715 cortex-a720 cortex-x1 cortex-x2 cortex-x3 cortex-x4
    neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2"""
SCHEDULED = frozenset(_SCHEDULED.split())
"""Arm's own cores that every supported LLVM knows. On x86, tuning would also narrow the vectors."""

ONLY_32_BITS = re.compile(
    r"cortex-(a(5|7|8|9|12|15|17|32)|m\d+\w*|r([4578]|52)(f|plus)?)"
    r"|arm(\d{3}|[79]t|v[4-7]|v8l|hf|el|32|$)[\w-]*|i[3-6]86|x86"
)
