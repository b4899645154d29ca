"""Column constructors shared by the table definitions and the migrations.

Released migrations call these functions, so the DDL that they produce must not change.
"""

from typing import Any

from sqlalchemy import Column, ForeignKey
from sqlalchemy.types import TypeEngine

type ColumnType = type[TypeEngine[Any]]


def define_key(name: str, column_type: ColumnType, *references: ForeignKey) -> Column[Any]:
    """Return a primary key column without autoincrement."""
    return Column(name, column_type, *references, primary_key=True, autoincrement=False)


def define_required(
    name: str, column_type: ColumnType, *references: ForeignKey, **options: Any
) -> Column[Any]:
    """Return a NOT NULL column. `options` are passed to `Column`."""
    return Column(name, column_type, *references, nullable=False, **options)


def define_optional(name: str, column_type: ColumnType, **options: Any) -> Column[Any]:
    """Return a nullable column. `options` are passed to `Column`."""
    return Column(name, column_type, nullable=True, **options)
