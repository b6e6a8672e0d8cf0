"""The statements that fill a table inside PostgreSQL."""

from collections.abc import Iterable

NORMAL = "sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random())"
EXPONENTIAL = "-ln(1 - random())"


class Table:
    """A query that grows in layers. A column whose name begins with _ is not stored."""

    def __init__(self, name: str, query: str, columns: Iterable[str]) -> None:
        self.name = name
        self.constraints: list[str] = []
        self._query = query
        self._columns = list(columns)

    @classmethod
    def numbered(cls, name: str, rows: int, key: str = "id") -> "Table":
        return cls(name, f"SELECT {key} FROM generate_series(1, {rows}) {key}", [key])

    def set(self, **columns: str) -> None:
        """Add or replace columns, as expressions over those that were there before."""
        self._columns += [name for name in columns if name not in self._columns]
        listed = (f"{columns[n]} AS {n}" if n in columns else n for n in self._columns)
        self._query = f"SELECT {', '.join(listed)} FROM ({self._query}) t"

    def exclude(self, condition: str) -> None:
        self._query = f"SELECT * FROM ({self._query}) t WHERE ({condition}) IS NOT TRUE"

    def statements(self) -> list[str]:
        stored = ", ".join(name for name in self._columns if not name.startswith("_"))
        return [
            f"CREATE TABLE {self.name} AS SELECT {stored} FROM ({self._query}) t",
            *(f"ALTER TABLE {self.name} ADD {constraint}" for constraint in self.constraints),
            f"VACUUM ANALYZE {self.name}",
        ]


def cases(branches: Iterable[tuple[str, object]], otherwise: object) -> str:
    whens = " ".join(f"WHEN {condition} THEN {value}" for condition, value in branches)
    return f"CASE {whens} ELSE {otherwise} END" if whens else str(otherwise)


def scattered(integer: str, salt: int) -> str:
    """A number from 0 to 1 that looks random, and is the same wherever the integer is."""
    return f"((hashint4({integer} + {salt}) & 65535) / 65536::float8)"
