"""Keys, and a session's revision, by which other workers learn that its events changed."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column(
        "session", sa.Column("revision", sa.Integer(), nullable=False, server_default="0")
    )
    # Scopes are shelved differently in Chroma, which this has rebuilt.
    op.execute("DELETE FROM setting WHERE key = 'chroma_fingerprint'")
    op.create_index("ix_claim_session", "claim", ["tenant", "session"])
    op.create_table(
        "api_key",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False, unique=True),
        sa.Column("name", sa.String(), nullable=True),
        sa.Column("read_only", sa.Boolean(), nullable=False),
        sa.Column("rate_per_minute", sa.Integer(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True), nullable=True),
    )
