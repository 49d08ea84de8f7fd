import errno
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from nocrek import KnowledgeStore
from nocrek.common import lock
from nocrek.common.lock import LOCK_FILE, run_lock
from nocrek.common.s3 import Server
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, Stale


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 3)
    return Location.parse(tmp_path if request.param == "disk" else request.getfixturevalue("bucket")) / "run"


def test_a_file_whose_name_is_not_utf8_is_listed_and_read(tmp_path):
    folder, name = Location.parse(tmp_path), os.fsdecode(b"caf\xe9.jpg")
    (folder / name).write(b"photo")
    assert (folder.children(), (folder / name).read(), (folder / "missing").children()) == ([name], b"photo", [])


def test_a_write_is_synced_and_keeps_the_symlink_and_the_mode(tmp_path, monkeypatch):
    real, synced = tmp_path / "real", []
    real.write_bytes(b"old")
    real.chmod(0o640)
    (tmp_path / "link").symlink_to("real")
    monkeypatch.setattr(os, "fsync", lambda _: synced.append(real.read_bytes()))
    (Location.parse(tmp_path) / "link").write(b"new")
    assert synced == [b"old", b"new"]  # The data before the rename, and the folder after it.
    assert (tmp_path / "link").is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "real"]


def test_a_change_since_the_read_is_not_overwritten(folder):
    file = folder / "file"
    file.write_if_unchanged(b"first", file.read_if_there())
    file.write_if_unchanged(b"second", b"first")
    for expected in (None, b"first"):
        with pytest.raises(Stale, match="another program has changed it"):
            file.write_if_unchanged(b"third", expected)
    with pytest.raises(Stale):
        (folder / "deleted").write_if_unchanged(b"third", b"first")
    assert (folder.children(), file.read()) == (["file"], b"second")


def test_a_profile_leads_all_three_clients_to_its_server(minio, bucket, tmp_path, monkeypatch):
    key, secret = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    config = f"[profile lab]\nendpoint_url = {minio.url}\nregion = us-east-1\n"
    (tmp_path / "config").write_text(f"{config}aws_access_key_id = {key}\naws_secret_access_key = {secret}\n")
    for name in ("ENDPOINT_URL", "REGION", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    folder = Location.parse(bucket)
    # Checked first, so that a fault here sends nothing elsewhere.
    assert (folder.endpoint, folder.lance_options["aws_endpoint"]) == (minio.url, minio.url)
    KnowledgeStore.create(f"{bucket}/words", empty=True).add("yak", definition="a hairy ox")
    sent = pickle.dumps((folder, folder.lasting_filesystem))  # As Ray sends them to workers, and Tune stores them.
    assert secret.encode() not in sent
    received, filesystem = pickle.loads(sent)
    assert (received.children(), filesystem.get_file_info(f"{folder.path}/words").type.name) == (["words"], "Directory")
    assert [entry.name for entry in KnowledgeStore((received / "words").uri).entries()] == ["yak"]


def test_one_of_several_runs_gets_the_lock(folder):
    def hold(_):
        try:
            with run_lock(folder):
                time.sleep(2)
        except NocrekError as error:
            return str(error).partition(": ")[2]
        return "held"

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(hold, range(4))) == [*["another process is still running this"] * 3, "held"]
    with run_lock(folder) as check:
        check()


def test_a_killed_run_does_not_block_the_next(folder):
    code = "import os, sys, nocrek.common.lock as m\nwith m.run_lock(m.Location.parse(sys.argv[1])): os._exit(9)"
    assert subprocess.run([sys.executable, "-c", code, folder.uri]).returncode == 9
    assert folder.children() == [LOCK_FILE]
    with run_lock(folder) as check:
        check()


@pytest.mark.parametrize("interrupts", [signal.default_int_handler, signal.SIG_IGN], ids=["foreground", "background"])
def test_a_run_that_lost_its_lock_is_stopped_and_leaves_the_new_one(bucket, monkeypatch, request, interrupts):
    before = signal.signal(signal.SIGINT, interrupts)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(lock, "LEASE_SECONDS", 3)
    folder = Location.parse(bucket)
    with pytest.raises(NocrekError, match="another run took over"), run_lock(folder):
        (folder / LOCK_FILE).write(b"another run's")
        for _ in range(200):
            time.sleep(0.1)
    assert (folder / LOCK_FILE).read() == b"another run's"


def test_a_lock_that_fails_is_an_error(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.raises(NocrekError, match="can't be locked for this run: No locks"), run_lock(Location.parse(tmp_path)):
        pass


def test_a_patient_reader_does_not_wait_out_denied_access(bucket, monkeypatch):
    file = replace(Location.parse(f"{bucket}/file"), patience=600)
    file.write(b"kept")
    monkeypatch.setattr("nocrek.common.storage._RETRY_SECONDS", 0)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    started = time.monotonic()
    with pytest.raises(NocrekError, match="ACCESS_DENIED"):
        file.read()
    assert time.monotonic() - started < 60


def test_a_check_that_a_folder_is_writable_leaves_nothing_on_s3(bucket):
    # Or a sweep, which checks a trial's folder first, would find its own output in use.
    root = Location.parse(bucket)
    (root / "sweep/trials/any").check_writable()
    assert root.children() == []


def test_a_refused_delete_on_s3_is_not_one_to_try_again(bucket, monkeypatch):
    file = Location.parse(f"{bucket}/file")
    file.write(b"kept")
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        with pytest.raises(PermissionError):
            Server(file.endpoint, "us-east-1").delete(file.path)
    assert file.read() == b"kept"
