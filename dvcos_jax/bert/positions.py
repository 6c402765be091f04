"""The two ways, beyond BERT's, in which an encoder is told where its tokens are."""

import jax
import jax.numpy as jnp
import numpy as np

DISTANCE_BUCKETS = 32  # 16 for the keys up to the query, and 16 for those after it
# The least distance in each bucket but the first. From 8 on, they are `ceil(8 * sqrt(2) ** k)`.
_BUCKET_STARTS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)


def positions_past_padding(ids: jax.Array, places: jax.Array, pad_id: int) -> jax.Array:
    """Returns each token's row in the table of positions, as RoBERTa and MPNet count them.

    The padding token takes row `pad_id` wherever it stands, and a sequence's other tokens take the
    rows after that in turn. `ids` is `[L]`, and may hold several sequences end to end. `places`
    has each token's place in its own sequence, from 0.

    >>> positions_past_padding(jnp.array([0, 1, 7, 0, 7]), jnp.array([0, 1, 2, 0, 1]), 1).tolist()
    [2, 1, 3, 2, 3]
    """
    is_padding = ids == pad_id
    padding_so_far = jnp.cumsum(is_padding, dtype=places.dtype)
    padding_before = padding_so_far - is_padding.astype(places.dtype)
    starts = jnp.arange(len(ids), dtype=places.dtype) - places
    skipped = padding_before - padding_before[starts]
    return jnp.where(is_padding, pad_id, pad_id + 1 + places - skipped)


def distance_buckets(length: int) -> np.ndarray:
    """Returns the bucket of the distance from each query to each key, as `[queries, keys]`.

    The buckets are T5's (Raffel et al. 2020), which MPNet uses: one for each distance under 8, and
    then two for each doubling.

    >>> distance_buckets(3).tolist()
    [[0, 17, 18], [1, 0, 17], [2, 1, 0]]
    """
    ahead = np.arange(length)[None, :] - np.arange(length)[:, None]
    buckets = np.searchsorted(_BUCKET_STARTS, np.abs(ahead), side="right")
    return (buckets + (ahead > 0) * (DISTANCE_BUCKETS // 2)).astype(np.int32)
