import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from drlalloc.traces.google import part_name

KEPT = Path("traces/google2011") / part_name(0)


@pytest.fixture
def mirror(cli, tmp_path, monkeypatch):
    """A local server whose part 0 is whole, part 1 damaged and part 2 missing."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    root = tmp_path / "mirror"
    (root / "task_events").mkdir(parents=True)
    checksum = hashlib.sha256(b"events").hexdigest()
    (root / "SHA256SUM").write_text("".join(f"{checksum} *{part_name(number)}\n" for number in range(3)))
    (root / part_name(0)).write_bytes(b"events")
    (root / part_name(1)).write_bytes(b"even")
    (root / "data.npz").write_bytes(b"not the measurements")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield lambda *words, **more: cli(
            "trace", "fetch", *words, "--url", f"http://127.0.0.1:{server.server_port}", **more
        )
        server.shutdown()


def test_a_whole_part_is_fetched_once_and_a_damaged_copy_again(mirror):
    mirror("google2011", "--parts", 0)
    KEPT.write_bytes(b"bit rot")
    mirror("google2011", "--parts", 0)
    Path("mirror", part_name(0)).unlink()
    mirror("google2011", "--parts", 0)
    assert KEPT.read_bytes() == b"events"


@pytest.mark.parametrize(("parts", "cause"), [("0,1", "checksum"), ("0,2", "404")])
def test_a_failed_download_keeps_only_the_good_parts(mirror, parts, cause):
    assert cause in mirror("google2011", "--parts", parts, status=2).stderr
    assert list(KEPT.parent.iterdir()) == [KEPT]


def test_pitot_is_checked_against_its_known_checksums(mirror):
    assert "checksum" in mirror("pitot", status=2).stderr
    assert not Path("traces/pitot/data.npz").exists()
