import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from episodio import DataError
from episodio.containers import example, tfrecord


def framed(payload):
    file = io.BytesIO()
    tfrecord.write_record(file, payload)
    return file.getvalue()


def valid_payloads(path):
    records, found = tfrecord.scan(path), []
    for position in sorted(set(range(records.total)) - set(records.damage)):
        try:
            found.append(tfrecord.read_record(path, int(records.offsets[position])))
        except DataError:
            continue
    return found


def test_known_bytes():
    assert tfrecord.masked_crc(b"123456789") == 0xC78AB0E5
    assert framed(b"abc").hex() == "0300000000000000b099490e6162636e57f121"
    serialised = example.serialise({"a": ("int64_list", [[1], np.array([-1])])})
    assert serialised.hex() == "0a160a140a0161120f1a0d0a0b01ffffffffffffffffff01"


def test_lists_that_are_not_packed():
    unpacked = bytes.fromhex("0a0d0a0b0a016112061a0408010802")
    assert example.Example(unpacked).array("a", "int64_list").tolist() == [1, 2]


@given(
    start=st.integers(0, 5 * 66 - 1), size=st.integers(1, 150), filler=st.sampled_from([b"", b"\0", b"\xa5\x5a\x01"])
)
def test_every_record_outside_the_damage_is_found(tmp_path, start, size, filler):
    """Bytes are lost, overwritten, or replaced by more."""
    payloads = [bytes([number + 1]) * 50 for number in range(5)]
    data = bytearray(b"".join(map(framed, payloads)))
    data[start : start + size] = filler * size
    (tmp_path / "file").write_bytes(data)
    assert valid_payloads(tmp_path / "file") == [payload for payload in payloads if framed(payload) in data]


def test_the_search_crosses_its_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(tfrecord, "_SEARCH_BYTES", 16)
    for size in range(1, 40):
        (tmp_path / "file").write_bytes(b"\xff" * size + framed(b"x"))
        assert valid_payloads(tmp_path / "file") == [b"x"]


def test_damaged_stretches_count_as_the_records_that_they_hide(tmp_path):
    data = bytearray(framed(b"a" * 50) * 8)
    data[66 : 3 * 66] = bytes(2 * 66)
    (tmp_path / "file").write_bytes(data[: 5 * 66 + 20])
    assert sorted(tfrecord.scan(tmp_path / "file").padded(8).damage) == [1, 2, 5, 6, 7]
