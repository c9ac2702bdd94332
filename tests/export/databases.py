"""Real databases, each of which loads a frame as a table and runs a query."""

import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import psycopg

POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin/postgres"), default=shutil.which("postgres"))
_TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP", "O": "TEXT"}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def load(self, frame, table="rows", types=None):
        """Make a table of `frame`, with its rows' positions in the column `id`."""
        frame = frame.assign(id=np.arange(len(frame)))
        types = {name: _TYPES[dtype.kind] for name, dtype in frame.dtypes.items()} | (types or {})
        if self.dialect == "sqlite":  # it keeps dates as text
            dates = frame.select_dtypes("datetime")
            frame = frame.assign(**{n: dates[n].dt.strftime("%Y-%m-%d %H:%M:%S") for n in dates})
        columns = ", ".join(f"{quoted(name)} {types[name]}" for name in frame)
        self.connection.execute(f"DROP TABLE IF EXISTS {quoted(table)}")
        self.connection.execute(f"CREATE TABLE {quoted(table)} ({columns})")
        rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        if self.dialect == "postgres":
            with self.connection.cursor().copy(f"COPY {quoted(table)} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        elif self.dialect == "duckdb":
            self.connection.from_df(frame).insert_into(quoted(table))
        else:
            marks = ", ".join("?" * frame.shape[1])
            self.connection.executemany(f"INSERT INTO {quoted(table)} VALUES ({marks})", rows)

    def query(self, sql):
        cursor = self.connection.execute(str(sql))
        return pd.DataFrame(cursor.fetchall(), columns=[c[0] for c in cursor.description])

    def scores(self, model, table="rows"):
        """Return what a model's query gives for a loaded table, in the order of its rows."""
        scores = self.query(model.to_sql(quoted(table), self.dialect, keep="id"))
        return scores.set_index("id").sort_index().reset_index(drop=True)


@contextmanager
def _postgres():
    """Run a server of our own on loopback, in a temporary folder. It refuses to run as root."""
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        password = os.urandom(16).hex()
        Path(folder, "password").write_text(password)
        initdb = [Path(POSTGRES).with_name("initdb"), "--no-sync", "--encoding=UTF8", "--locale=C"]
        login = ["--username=tests", "--auth=scram-sha-256", "--pwfile=password"]
        subprocess.run([*initdb, *login, "data"], check=True, **quietly)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        options = ["-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        server = subprocess.Popen(
            [POSTGRES, "-D", "data", *options], stderr=subprocess.DEVNULL, **quietly
        )
        try:
            address = f"host=127.0.0.1 port={port} user=tests password={password} dbname=postgres"
            with _when_ready(server, address) as connection:
                yield connection
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()


def _when_ready(server, address):
    deadline = time.monotonic() + 120
    while True:
        try:
            return psycopg.connect(address, autocommit=True)
        except psycopg.OperationalError:
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


@contextmanager
def opened(dialect):
    connect = {
        "sqlite": lambda: closing(sqlite3.connect(":memory:")),
        "duckdb": lambda: duckdb.connect(
            config={"threads": 1, "autoinstall_known_extensions": False}
        ),
        "postgres": _postgres,
    }
    with connect[dialect]() as connection:
        yield Database(dialect, connection)
