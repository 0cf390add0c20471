"""Generated kernels for any OpenCL 1.2 device.

A part's kernels build as one program, which is cached by its source, options, device and driver. Weights are packed
and arguments bound once, so a run enqueues its launches in one native call and waits once. NumPy arrays pass through
pinned buffers, or are used where they lie if they are large and the device shares the host's memory. A large
array is copied in pieces, by several threads, and between the launches that do not need it. The kernels next to it take
its batch in slices, so that they work on one while another is copied.

Open sizes are arguments of the kernels, and one native call sets them, so a new size builds nothing. Schedules are
chosen for typical sizes. A wide access needs a formula that shows its alignment, as `384 * length` does. Guards keep a
variant to 32-bit indices and to the device's memory. Only parts with fixed sizes share launches in chains.

The kernels, as `ulna explain` names them:

    convolve, multiply   One blocked matrix product, with im2col implicit. Operands come straight from global memory,
                         as suits Mali, or through a ring of local memory. A small output splits the depth.
                         On tensor cores, narrow groups of channels are multiplied several at a time.
                         A convolution also does a shuffle of channels that follows it, and a concatenation between.
                         On Hopper, a large product has persistent work-groups, with a producer and consumers.
    attention            An online softmax between two products, on tensor cores or in portable code.
    rows                 Norms, softmax and means. A team of work-items holds a row.
    butterflies          A pass of a Fourier transform, in pairs of float32.
    depthwise            A patch of pixels for each work-item.
    gated                A pointwise convolution that applies squeeze-and-excitation's factors as it reads.
    separable            A small depthwise convolution, computed inside the pointwise one that follows it.
    winograd_input, winograd_output
                         With `fast_math`, the transforms round a product, for large float32 3x3 convolutions.
    compute, scan        All other layers, from the same source as on `cpu`.

Float16 needs no extension, and its sums are float32. With `precision="float16"` and `fast_math`, tensor cores round a
convolution's float32 input to float16 as they read it. With `fast_math` they also round compressed weights to float16,
where those meet float16 rows.

To check kernels for a device that is not at hand, ULNA_OPENCL_ISA forces an instruction set, and ULNA_OPENCL_LIMITS
lowers the device's limits, as in "work_group=64,local_bytes=0".
"""
