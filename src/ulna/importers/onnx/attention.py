"""The fused attention that ONNX Runtime's optimizer writes. The standard's Attention is a function."""

import numpy as np

from ulna import layers
from ulna.core import frozen
from ulna.core.sizes import agree, shapes_agree
from ulna.importers.onnx.call import Call, Table, support
from ulna.importers.onnx.integer import product_to_float
from ulna.importers.onnx.model import Ints
from ulna.importers.onnx.tensor import Tensor, concat, stack


@frozen
class Heads:
    """The attributes that Attention, QAttention and MultiHeadAttention share."""

    num_heads: int = 0
    scale: float = 0.0
    unidirectional: int = 0
    mask_filter_value: float = -10000.0
    do_rotary: int = 0
    rotary_embedding_dim: int = 0
    past_present_share_buffer: int = 0

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None, past: int
    ) -> Tensor:
        """The first `past` keys are from earlier runs. As in ONNX Runtime, the last query sees every key."""
        # ONNX Runtime has these only for CUDA, but its exporters write them out when they are off.
        support(not self.do_rotary and not self.past_present_share_buffer, "it rotates, or shares its cache")
        scores = scaled_products(q, k, self.scale)
        scores = scores if bias is None else scores + bias
        keys = q.arange(k.shape[2])
        if mask is not None:
            scores = scores + scores.like(0).where(_visible(mask, q.shape[0], keys), self.mask_filter_value)
        if self.unidirectional and q.shape[2] != 1:
            queries = q.arange(q.shape[2]).unsqueeze(1)
            latest = (queries + past).where(queries < q.shape[2] - 1, k.shape[2])
            scores = scores.where(keys <= latest, -np.inf)
        return _merged(scores.apply(layers.Softmax()).cast(v.dtype) @ v)


def split_heads(x: Tensor, count: int) -> Tensor:
    """[batch, time, heads * size] as [batch, heads, time, size]."""
    return x if x.rank == 4 else x.reshape(*x.shape[:2], count, x.shape[2] // count).transpose(0, 2, 1, 3)


def _merged(x: Tensor) -> Tensor:
    return x.transpose(0, 2, 1, 3).flatten(2)


def scaled_products(q: Tensor, k: Tensor, scale: float) -> Tensor:
    """In float32 at least, as is all that is added to them, since float16 holds neither them nor a mask's value."""
    products = q.times(k.move_axis(-1, -2), np.promote_types(q.dtype, np.float32))
    return products * (scale or q.shape[-1] ** -0.5)


def _visible(mask: Tensor, batch: int, keys: Tensor) -> Tensor:
    """A mask has a flag for each key, or for each query and key, or is the ends and then any starts."""
    has_starts = mask.rank < 2 and not agree(mask.size, batch)
    support(mask.rank < 4 and (not has_starts or agree(mask.size, 2 * batch)), f"its mask is {mask}")
    if mask.rank > 1:
        return (mask > 0).reshape(mask.shape[0], 1, -1, mask.shape[-1])
    before_end = keys < mask[:batch].along(0, 4)
    return before_end & (keys >= mask[batch:].along(0, 4)) if has_starts else before_end


def _self_attention(
    heads: Heads, packed: Tensor, sizes: Ints, mask: Tensor | None, past: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, ...]:
    q, k, v = (split_heads(x, heads.num_heads) for x in packed.split(2, sizes or [packed.shape[2] // 3] * 3))
    if past is not None:
        k, v = concat([past[0], k], 2), concat([past[1], v], 2)
    y = heads.attend(q, k, v, mask, bias, k.shape[2] - q.shape[2])
    return (y, stack([k, v])) if shapes_agree(k.shape, v.shape) else (y,)


def attention(
    call: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    heads: Heads,
    qkv_hidden_sizes: Ints = (),
) -> tuple[Tensor, ...]:
    packed = x @ weights if bias is None else x @ weights + bias
    return _self_attention(heads, packed, qkv_hidden_sizes, mask, past, score_bias)


def quantized_attention(
    call: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    heads: Heads,
) -> tuple[Tensor, ...]:
    packed = product_to_float(call, x, weights, x_scale, w_scale, x_zero, w_zero, bias)
    return _self_attention(heads, packed, (), mask, past, None)


def multi_head_attention(
    call: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    *,
    heads: Heads,
) -> tuple[Tensor, ...]:
    if bias is not None:
        # Keys and values that are already split into heads have had their bias.
        width = q.shape[2]
        parts = bias[:width], bias[width : 2 * width], bias[2 * width :]
        q, k, v = (x + part if x.rank == 3 else x for x, part in zip((q, k, v), parts, strict=True))
    q, k, v = (split_heads(x, heads.num_heads) for x in (q, k, v))
    call.require_all_used(
        (past_k is None) == (past_v is None), "it has past keys or past values, but not both"
    )
    new = k.shape[2]
    if past_k is not None and past_v is not None:
        k, v = concat([past_k, k], 2), concat([past_v, v], 2)
    return heads.attend(q, k, v, mask, score_bias, k.shape[2] - new), k, v


def rotated(x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, interleaved: int) -> Tensor:
    """Turns pairs of each head's leading channels by the angles for [batch, time] positions."""
    cosine, sine = (table.gather(positions).unsqueeze(1) for table in (cosines, sines))
    half = cosines.shape[1]
    if interleaved:
        a, b = x[..., : 2 * half : 2], x[..., 1 : 2 * half : 2]
        turned = stack([a * cosine - b * sine, a * sine + b * cosine], -1)
    else:  # As one formula for both halves, it is one kernel.
        halves, signs = x[..., : 2 * half].reshape(*x.shape[:3], 2, half), x.like([[-1], [1]])
        turned = halves * cosine.unsqueeze(3) + halves[..., ::-1, :] * signs * sine.unsqueeze(3)
    return concat([turned.flatten(3), x[..., 2 * half :]], -1)


def rotary_embedding(
    call: Call,
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    support(scale == 1 and not is_packed_batching, "it has a scale or packed batches")
    split = split_heads(x, num_heads or x.shape[-1] // (2 * cosines.shape[1]))
    if positions.rank < 2:
        positions = (positions + x.arange(split.shape[2], positions.dtype)).unsqueeze(0)
    half = (rotary_embedding_dim or split.shape[3]) // 2
    y = rotated(split, positions, cosines[:, :half], sines[:, :half], interleaved)
    return y if x.rank == 4 else _merged(y)


OPERATORS: Table = {
    "com.microsoft.Attention": attention,
    "com.microsoft.QAttention": quantized_attention,
    "com.microsoft.MultiHeadAttention": multi_head_attention,
    "com.microsoft.RotaryEmbedding": rotary_embedding,
}
