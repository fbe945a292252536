"""Rounding the sizes of buffers."""


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def size_class(size: int) -> int:
    """At most a quarter more than `size`, so that a tensor that grows slowly keeps its buffer."""
    return round_up(max(size, 1), max(256, 1 << max(size.bit_length() - 3, 0)))
