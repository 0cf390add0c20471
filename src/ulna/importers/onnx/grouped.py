"""GroupQueryAttention: a decoder's attention with its cache, in which several heads share each key."""

import numpy as np

from ulna import layers
from ulna.core import ModelError, frozen, require
from ulna.core.sizes import agree, equal, maximum
from ulna.importers.onnx.attention import rotated, scaled_products, split_heads
from ulna.importers.onnx.caches import Coding, Sliding, grown, with_rows
from ulna.importers.onnx.call import Call, Table, support
from ulna.importers.onnx.tensor import Tensor, concat, size_of


@frozen
class Scoring:
    """The attributes that say how queries weigh keys."""

    scale: float = 0.0
    softcap: float = 0.0
    causal: int = 1
    local_window_size: int = -1
    smooth_softmax: int = 0
    qk_output: int = 0

    def visible(self, keys: Tensor, latest: Tensor) -> Tensor:
        """Given the position of each key, and the latest that each query sees."""
        support(bool(self.causal) or self.local_window_size < 0, "it has a sliding window, and is not causal")
        if self.local_window_size < 0:
            return keys <= latest
        return (keys <= latest) & (keys > latest - self.local_window_size)

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor, bias: Tensor | None, sinks: Tensor | None
    ) -> tuple[Tensor, ...]:
        """The result, and what `qk_output` asks for. Inside, the heads are two axes: groups and their members."""
        (batch, heads, time, size), length = q.shape, k.shape[2]
        groups = batch, k.shape[1], heads // k.shape[1]
        scores = scaled_products(q.reshape(*groups, time, size), k.unsqueeze(2), self.scale)
        scores = scores.unary("scaled_tanh", self.softcap, 1 / self.softcap) if self.softcap else scores
        if bias is not None:
            scores = scores + bias.broadcast(batch, heads, time, length).reshape(*scores.shape)
        masked = scores.where(visible, -np.inf)
        if sinks is not None or self.smooth_softmax == 1:
            # A sink is one more key, which has no value.
            sink = scores.like(0) if sinks is None else sinks.reshape(*groups[1:], 1, 1)
            masked = concat([masked, sink.broadcast(*groups, time, 1)], 4)
        weights = masked.apply(layers.Softmax()).cast(v.dtype)[..., :length]
        y = (weights @ v.unsqueeze(2)).transpose(0, 3, 1, 2, 4).flatten(2)
        if not self.qk_output:
            return (y,)
        require(self.qk_output in (1, 2), f"qk_output is {self.qk_output}; it needs to be 0, 1 or 2")
        shown = scores.where(visible, 0).cast(v.dtype) if self.qk_output == 1 else weights
        return y, shown.reshape(batch, heads, time, length)


@frozen
class Caching:
    """The attributes that say how keys and values are kept."""

    k_quant_type: str = "NONE"
    v_quant_type: str = "NONE"
    kv_cache_bit_width: int = 0
    sliding_window_cache: int = 0

    def codings(self, *scales: Tensor | None) -> list[Coding]:
        """For the keys and for the values."""
        codings, bits = [], self.kv_cache_bit_width
        for kind, scale in zip((self.k_quant_type, self.v_quant_type), scales, strict=True):
            is_whole = kind in ("PER_TENSOR", "PER_CHANNEL") and scale is not None and bits in (4, 8)
            require(
                kind == "NONE" or is_whole,
                f"its cache is quantized {kind}, which needs scales and 4 or 8 bits",
            )
            codings.append(Coding(None if kind == "NONE" else scale, bits))
        return codings


def group_query_attention(
    call: Call,
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_k: Tensor | None,
    past_v: Tensor | None,
    last: Tensor,
    total: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    position_ids: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    counts: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6,
    scoring: Scoring,
    caching: Caching,
) -> tuple[Tensor, ...]:
    """`last` is the position of each sequence's last token, and `counts` says how many new ones are not padding.

    The caches grow to `total` at least. With empty keys and values it borrows another layer's cache, which has
    these tokens already.
    """
    support(q_norm is None and k_norm is None, "it normalizes its queries and keys")
    q, k, v = _heads(q, k, v, num_heads, kv_num_heads)
    (batch, _, time, _), length = q.shape, size_of(total)
    borrows = k.shape[2] == 0 or not agree(k.shape[2], time)
    is_borrowed = past_k is not None and borrows and equal(k.shape[2], 0)
    require(is_borrowed or not borrows, f"it has {time} queries and {k.shape[2]} keys")
    slides = bool(caching.sliding_window_cache)
    keys, last = q.arange(length), last.reshape(batch, 1)
    start = (last + (1 - time) if counts is None else last + 1 - counts.reshape(batch, 1)).binary(
        "maximum", 0
    )
    places = start + q.arange(time)
    positions = places if counts is None else places.binary("minimum", last)
    positions = positions if slides else keys.gather(positions)  # It is an error if any lies past `total`.
    if do_rotary:
        if cosines is None or sines is None:
            raise ModelError("it has no angles to rotate by")
        turns = positions if position_ids is None else position_ids[:, :time]
        turns = turns if position_ids is None or counts is not None else _in_first_prompt(turns, time, length)
        q = rotated(q, turns, cosines, sines, rotary_interleaved)
        k = k if borrows else rotated(k, turns, cosines, sines, rotary_interleaved)
    codings = caching.codings(k_scale, v_scale)
    new = [coding.encoded(x) for coding, x in zip(codings, (k, v), strict=True)]
    least = 0 if slides else length
    pairs = [(grown(past, x, least), x) for past, x in zip((past_k, past_v), new, strict=True)]
    if bias is not None:
        missing = 0 if agree(bias.shape[3], length) else maximum(length - bias.shape[3], 0)
        bias = bias.pad([(0, 0)] * 3 + [(0, missing)], bias.like(0))[..., :length]
    if slides:
        support(
            not scoring.qk_output and not borrows, "its cache slides, and it borrows that or gives its scores"
        )
        sliding = Sliding(pairs[0][0].shape[2], scoring.local_window_size, start, last + 1)
        used, keys = [concat(pair, 2) for pair in pairs], sliding.key_positions(time)
        caches = list(map(sliding.present, used))
        if bias is not None:
            bias = bias.broadcast(batch, *bias.shape[1:]).apply(layers.Gather(3, 1), keys.clip(0, length - 1))
        keys = keys.reshape(batch, 1, 1, 1, keys.shape[1])
    else:
        caches = [cache if borrows else with_rows(cache, x, places) for cache, x in pairs]
        used = [x[:, :, :length] for x in caches]
    latest = positions.reshape(batch, 1, 1, time, 1) if scoring.causal else last.along(0, 5)
    k, v = (coding.decoded(x, q.dtype) for coding, x in zip(codings, used, strict=True))
    y, *shown = scoring.attend(q, k, v, scoring.visible(keys, latest), bias, sinks)
    return y, *caches, *shown


def _heads(
    q: Tensor, k: Tensor | None, v: Tensor | None, heads: int, groups: int
) -> tuple[Tensor, Tensor, Tensor]:
    """With no keys or values, the queries hold all three."""
    require(groups > 0 and heads > 0 and heads % groups == 0, f"{heads} heads do not form {groups} groups")
    if k is None or v is None:
        size = q.shape[2] // (heads + 2 * groups)
        q, k, v = q.split(2, [heads * size, groups * size, groups * size])
    return split_heads(q, heads), split_heads(k, groups), split_heads(v, groups)


def _in_first_prompt(given: Tensor, time: int, length: int) -> Tensor:
    """In a prompt with no past, ONNX Runtime reads only the first position, and counts on from it."""
    steps = given.arange(time, given.dtype)
    is_first = steps + (length - time) <= steps  # Comparing the sizes themselves would split the variant.
    return (given[:1, :1] + steps).where(is_first, given)


OPERATORS: Table = {"com.microsoft.GroupQueryAttention": group_query_attention}
