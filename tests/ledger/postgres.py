"""A PostgreSQL server on loopback, for the ledger's tests and its benchmark."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

PASSWORD = "s3cret-pw"
_PATH = os.pathsep.join([str(Path(__file__).parents[2] / ".tools" / "bin"), os.environ.get("PATH", "")])
_USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root


def is_installed():
    return bool(shutil.which("initdb", path=_PATH))


class Postgres:
    """Keeps its data in `folder`, and makes it there the first time."""

    def __init__(self, folder, *settings):
        self._programs = Path(shutil.which("initdb", path=_PATH)).resolve().parent
        self._folder = Path(folder)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        own = ("listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories=")
        self._options = " ".join(f"-c {setting}" for setting in (*own, *settings))
        if not (self._folder / "data").exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / "password").write_text(PASSWORD)
            if _USER:
                shutil.chown(self._folder, _USER)
            access = ("--username=harness", "--pwfile=password", "--auth=scram-sha-256")
            access += tuple(f"--set={setting}" for setting in settings)
            self._run("initdb", *access, "--encoding=UTF8", "--no-locale", "--no-sync")

    def url(self, database="postgres"):
        return f"postgresql://harness:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        self._run("pg_ctl", "start", "--log=log", f"--options={self._options}")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "--timeout=600", f"--mode={mode}")

    def new_database(self, name):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE IF EXISTS {name}")
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=_USER, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
