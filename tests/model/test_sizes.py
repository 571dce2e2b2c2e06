import pytest

from nc2zarr.errors import RefusedError
from nc2zarr.model.sizes import parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("4MiB", 4 << 20), ("4 mb", 4_000_000), ("2G", 2 << 30), (" .5kib ", 512), ("17", 17)],
)
def test_sizes_are_read_as_people_type_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0", "-1G", "1,5G", "1e9", "4 MiBs", "²", "9" * 19, "9000P"])
def test_other_sizes_are_refused(text):
    with pytest.raises(RefusedError, match="is not a size"):
        parse_size(text)


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("5 min", 300), ("1.5H", 5400)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds
