"""Large records take a path of their own, which must agree with protobuf's."""

import io

import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from episodio.containers import example, tfrecord

LISTS = st.dictionaries(
    st.text("ab/é", min_size=1, max_size=3),
    st.one_of(
        st.tuples(st.just(kind), st.lists(st.lists(items, max_size=4), min_size=1, max_size=3))
        for kind, items in {
            "bytes_list": st.binary(max_size=9) | st.sampled_from([b"x" * 127, b"y" * 128, b"z" * 20_000]),
            "float_list": st.floats(width=32, allow_nan=False),
            "int64_list": st.integers(-(2**63), 2**63 - 1),
        }.items()
    ),
    min_size=1,
)


def parsed(payload, worth_sparing):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(example, "_WORTH_SPARING", worth_sparing)
        try:
            found = example.Example(payload)
        except DecodeError:
            return "refused"
    kinds = {key: found.kind(key) for key in found.keys()}  # noqa: SIM118
    return {key: kind and (kind, repr(list(found.values(key, kind)))) for key, kind in kinds.items()}


@given(LISTS, st.integers(0, 300))
def test_a_spilt_draft_has_the_bytes_that_protobuf_gives(lists, held):
    draft, ours, theirs = example.Draft(), io.BytesIO(), io.BytesIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(example, "_HELD_BYTES", held - 1)
        for key, (kind, pieces) in lists.items():
            for values in pieces:
                draft.add(key, kind, values)
    assert tfrecord.write_blocks(ours, *draft.serialised()) == tfrecord.write_record(theirs, example.serialise(lists))
    assert ours.getvalue() == theirs.getvalue()


@given(LISTS, LISTS, st.data())
def test_records_are_read_in_place_as_protobuf_reads_them(first, second, data):
    whole = example.serialise(first)
    payloads = [whole, whole + example.serialise(second), whole + b"\x10\x01"]
    for _ in range(20):
        at = data.draw(st.integers(0, min(len(whole) - 1, 60)))
        payloads += [whole[:at], whole[:at] + data.draw(st.binary(min_size=1, max_size=1)) + whole[at + 1 :]]
    for payload in payloads:
        assert parsed(payload, 0) == parsed(payload, 1 << 30)
