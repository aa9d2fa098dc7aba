"""Traces of prompts, traffic by the hour, and an index for listing sessions."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

BIG = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "trace",
        sa.Column("tenant", sa.String(), primary_key=True),
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("session_id", BIG, sa.ForeignKey("session.id"), nullable=False),
        sa.Column("figures", sa.String(), nullable=False),
        sa.Column("items", sa.String(), nullable=False),
    )
    op.create_index("ix_trace_session", "trace", ["session_id", "id"])
    op.create_table(
        "traffic",
        sa.Column("tenant", sa.String(), primary_key=True),
        sa.Column("hour", sa.Integer(), primary_key=True),
        sa.Column("prompts", sa.Integer(), nullable=False),
        sa.Column("tokens", BIG, nullable=False),
        sa.Column("full_tokens", BIG, nullable=False),
        sa.Column("seconds", sa.Float(), nullable=False),
    )
    op.create_index("ix_session_order", "session", ["tenant", "id"])
