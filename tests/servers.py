"""Real PostgreSQL and Chroma servers on loopback, for the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import httpx
import psycopg


def postgres_programs():
    """Debian keeps them off PATH."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return installed[-1] and Path(installed[-1]).parent


def new_store(request):
    """Its settings, on the servers of the test run."""
    database_url = request.getfixturevalue("postgres").new_database()
    return {"database_url": database_url, "chroma_url": request.getfixturevalue("chroma").url}


class _Server:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="contextmode-server-"))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)


class Postgres(_Server):
    def __init__(self, durable=False):
        super().__init__()
        self._durable = durable
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c max_connections=300"
        options += "" if self._durable else " -c fsync=off"
        self._run("pg_ctl", "start", "-w", "-o", options, "-l", self.folder / "log")

    def kill(self):
        if (self.folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-m", "immediate")

    def new_database(self):
        url, name = f"postgresql://postgres@127.0.0.1:{self.port}/", f"store_{uuid.uuid4().hex}"
        with psycopg.connect(url + "postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return url + name

    def _run(self, program, *arguments):
        command = [postgres_programs() / program, "-D", self.folder / "data", *arguments]
        subprocess.run(
            command, user=self._user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL
        )


class Chroma(_Server):
    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self):
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        self.process = subprocess.Popen(
            [
                Path(sys.executable).with_name("chroma"),
                "run",
                "--path",
                self.folder / "data",
                *address,
            ],
            env=os.environ | {"ANONYMIZED_TELEMETRY": "False"},
            stdout=subprocess.DEVNULL,
        )
        for _ in range(600):
            try:
                httpx.get(f"{self.url}/api/v2/heartbeat", trust_env=False)
                return
            except httpx.TransportError:
                time.sleep(0.1)
        raise RuntimeError("Chroma did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()
