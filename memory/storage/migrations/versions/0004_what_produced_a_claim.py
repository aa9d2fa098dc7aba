"""What produced each claim, and a job to review what the rules of release 0.1.0 read."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("claim", sa.Column("produced_by", sa.String(), nullable=True))
    op.execute("UPDATE claim SET produced_by = 'call' WHERE event IS NULL")
    op.execute(
        "INSERT INTO job (tenant, kind, subject, version, due, requested, failures) "
        "SELECT tenant, 'review', id, 0, 0, TRUE, 0 FROM session WHERE extracted > 0"
    )
