"""Kernels written for this model and this processor, compiled by LLVM, and run as one native call.

Each workload's kernel is written in `loops` and compiled by itself, so equal kernels are compiled once and each is
cached. A kernel does a range of tasks. A native driver walks the list of kernels with the GIL released, and shares
the tasks of all but the shortest among the threads. No choice that affects a result depends on their number.

The kernels, as `ulna explain` names them:

    convolve    Convolutions and fully connected layers: a register tile of pixels by channels, over packed weights.
    winograd    Small windows at stride 1, where an estimate favors it. In integers it is exact, and in floats it
                needs `fast_math`. A tile that holds an outlier is computed directly.
    depthwise   Convolutions with one channel to a group.
    pipeline    Convolutions in a row whose tensors would not fit in the cache. They pass each other a few lines.
    multiply    Two matrices that are known only at run time.
    multiply_codes, multiply_levels
                Floats times compressed weights. The second multiplies integers, which `round_blocks` makes.
    attention   Two such products with row-wise work between them.
    compute     Any expression, from the same source as on `opencl`.
    scan        Recurrences, sorting and other serial work, likewise.
    butterflies A pass of a Fourier transform, in float64.

A product with few output channels gives each several lanes, and adds them at the end. One with few rows is bound by
reading its weights, so it keeps them in the narrowest type that holds them exactly.
"""
