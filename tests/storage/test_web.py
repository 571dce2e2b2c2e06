"""Web servers, plain and otherwise."""

import pytest
from support.proxy import Proxy, at_random
from support.web import WebServer

from nc2zarr.errors import RefusedError
from nc2zarr.storage.open import locate, open_storage

DATA = bytes(range(256)) * 40


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a:b.nc").write_bytes(DATA)
    return tmp_path


def test_a_signed_address_is_sent_as_it_is_spelled(folder):
    with WebServer(folder, signature="s=a%2Fb") as server, Proxy(server.url) as proxy:
        storage, key = locate(f"{proxy.url}/a%3Ab.nc?s=a%2Fb")
        assert (storage.stat(key).size, storage.read(key, 3, 9)) == (len(DATA), DATA[3:9])
        assert {call.path for call in proxy.calls} == {"/a%3Ab.nc?s=a%2Fb"}
        assert f"{storage}/{key}" == f"{proxy.url}/a:b.nc"


def test_a_server_without_ranges_is_not_asked_for_the_file_again_and_again(folder):
    with WebServer(folder, ranges=False) as server, Proxy(server.url) as proxy:
        storage, key = locate(f"{proxy.url}/a:b.nc")
        assert [storage.read(key, at, at + 1)[0] for at in range(20)] == list(range(20))
        assert len(proxy.calls) == 2


def test_reads_get_through_a_bad_network(folder):
    with WebServer(folder) as server, Proxy(server.url, fault=at_random(0.3)) as proxy:
        storage, key = locate(f"{proxy.url}/a:b.nc")
        assert all(storage.read(key, at) == DATA[at:] for at in range(40))
        assert len(proxy.faults) == 4


def test_a_server_that_is_not_there_is_given_up_soon(folder):
    with WebServer(folder) as server:
        storage, key = locate(f"{server.url}/a.nc")
    with pytest.raises(OSError, match=r"Connection refused.*on try 3.*a\.nc"):
        storage.stat(key)


def test_writing_is_refused(folder):
    with WebServer(folder) as server, pytest.raises(RefusedError, match="can only be read"):
        open_storage(server.url).write("a", b"")
