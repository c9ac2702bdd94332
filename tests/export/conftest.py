import pytest

from tests.export.databases import POSTGRES, opened

needs_postgres = pytest.mark.skipif(POSTGRES is None, reason="PostgreSQL is not installed")


@pytest.fixture(
    scope="session", params=["sqlite", "duckdb", pytest.param("postgres", marks=needs_postgres)]
)
def database(request):
    with opened(request.param) as database:
        yield database
