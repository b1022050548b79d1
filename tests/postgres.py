"""A private PostgreSQL server for tests and benchmarks."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.processes import find_free_port


class Postgres:
    """Needs `initdb` and `pg_ctl` on PATH. PostgreSQL refuses to run as root, so root runs it as `nobody`."""

    def __init__(self):
        self._user = "nobody" if os.geteuid() == 0 else None
        self.directory = Path(tempfile.mkdtemp(prefix="typica-postgres-"))  # pytest's directories are private to root
        if self._user:
            shutil.chown(self.directory, self._user)
        self.port, self._is_running = find_free_port(), False
        self._run_program("initdb", "--username=typica", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        self.start()

    def start(self):
        options = f"-c port={self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run_program("pg_ctl", "start", "--wait", "--timeout=300", "--log=log", f"--options={options}")
        self._is_running = True

    def stop(self):
        if self._is_running:
            self._run_program("pg_ctl", "stop", "--wait", "--timeout=300", "--mode=fast")
            self._is_running = False

    def create_database(self):
        """Returns the URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self._execute_statement(f"CREATE DATABASE {name}")
        return self._get_url(name)

    def read_table_files(self):
        """Returns the contents of the files of all tables and indexes, but not of the write-ahead log."""
        self._execute_statement("CHECKPOINT")
        return [file.read_bytes() for file in (self.directory / "data/base").rglob("*") if file.is_file()]

    def _get_url(self, database_name):
        return f"postgresql://typica@127.0.0.1:{self.port}/{database_name}"

    def _execute_statement(self, statement):
        with psycopg.connect(self._get_url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _run_program(self, name, *arguments):
        command = [shutil.which(name), "--pgdata=data", *arguments]
        result = subprocess.run(command, cwd=self.directory, user=self._user, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)
