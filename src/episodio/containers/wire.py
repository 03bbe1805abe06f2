"""The tag and length that frame a protobuf message within another.

protobuf copies all that it parses or serialises. Going by the frames, an episode's images can stay where they are.
"""

_FRAMED = 2  # The wire type.


class OtherFraming(Exception):
    """The message holds something else as well, or is malformed, and so is for protobuf to judge."""


def members(message: memoryview) -> tuple[list[int], list[memoryview]]:
    """The fields' numbers, and their contents."""
    numbers, contents, at, end = [], [], 0, len(message)
    try:
        while at < end:
            tag, size, shift, at = message[at], 0, 0, at + 2
            while (byte := message[at - 1]) > 0x7F and shift < 28:
                size, shift, at = size | (byte & 0x7F) << shift, shift + 7, at + 1
            stop = at + (size | byte << shift)
            if tag & 0x87 != _FRAMED or byte > 0x7F or stop > end:
                raise OtherFraming
            numbers.append(tag >> 3)
            contents.append(message[at:stop])
            at = stop
    except IndexError:
        raise OtherFraming from None
    return numbers, contents


def repeated(message: memoryview) -> list[memoryview]:
    """Of a message that has field 1 alone."""
    numbers, contents = members(message)
    if numbers.count(1) != len(numbers):
        raise OtherFraming
    return contents


def heading(number: int, size: int) -> bytes:
    """What precedes `size` bytes of that field."""
    digits = [size >> shift & 0x7F for shift in range(0, max(1, size.bit_length()), 7)]
    return bytes([number << 3 | _FRAMED, *(digit | 0x80 for digit in digits[:-1]), digits[-1]])
