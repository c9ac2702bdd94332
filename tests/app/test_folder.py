"""The run folder appears whole or not at all."""

import errno
import signal

import pytest

from jaxlogit.app.folder import SUMMARY, drafting, write_json
from jaxlogit.errors import InputError


def write(folder, mark, overwrite=False, then=lambda: None):
    with drafting(folder, overwrite) as draft:
        write_json(draft / SUMMARY, {"files": [SUMMARY], "mark": mark})
        then()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("stop", "error"),
    [
        (lambda: signal.default_int_handler(signal.SIGINT, None), KeyboardInterrupt),
        (lambda: signal.raise_signal(signal.SIGTERM), SystemExit),
        (fill_the_disk, InputError),
    ],
    ids=["ctrl-c", "sigterm", "full disk"],
)
@pytest.mark.parametrize("name", ["earlier", "new/nested"])
def test_a_stopped_run_changes_nothing(stop, error, name, tmp_path):
    write(tmp_path / "earlier", 1)
    before = contents(tmp_path)
    with pytest.raises(error):
        write(tmp_path / name, 2, overwrite=True, then=stop)
    assert contents(tmp_path) == before
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_only_a_run_is_replaced_and_only_on_request(tmp_path):
    folder = tmp_path / "run"
    write(folder, 1)
    with pytest.raises(InputError, match="--overwrite"):
        write(folder, 2)
    write(folder, 3, overwrite=True)
    assert '"mark": 3' in (folder / SUMMARY).read_text()
    (folder / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    for target, message in ((folder, "notes.txt"), (tmp_path, "not a run folder")):
        with pytest.raises(InputError, match=message):
            write(target, 4, overwrite=True)
    assert contents(tmp_path) == before
