"""Traces of prompts."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

BIG_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "trace",
        sa.Column("id", BIG_ID, primary_key=True),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("session_id", BIG_ID, sa.ForeignKey("session.id"), nullable=False),
        sa.Column("detail", sa.JSON(), nullable=False),
    )
    op.create_index("ix_trace_session_id", "trace", ["session_id"])
