"""A limit on how deeply a stored JSON value nests. The decoder's own is far past what our code can walk."""

MAX_LEVELS = 200


def shallow[T](value: T) -> T:
    """The value, or a RecursionError such as the decoder raises."""
    level: list[object] = [value]
    for _ in range(MAX_LEVELS + 1):
        nested = [
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list)
        ]
        if not nested:
            return value
        level = [inner for items in nested for inner in items]
    raise RecursionError("it is nested too deeply")
