"""The tables as they are now. A change here needs a migration; a test compares the two."""

import sqlalchemy as sa

metadata = sa.MetaData()

blobs = sa.Table(
    "blobs",
    metadata,
    sa.Column("digest", sa.String(64), primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

models = sa.Table(
    "models",
    metadata,
    sa.Column("name", sa.String(100), primary_key=True),
    sa.Column("active_version", sa.Integer),
    sa.Column("last_version", sa.Integer, nullable=False),
    sa.Column("archived", sa.Boolean, nullable=False),
)

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("name", sa.ForeignKey("models.name"), primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("created_at", sa.DateTime, nullable=False),
    sa.Column("model", sa.ForeignKey("blobs.digest"), nullable=False),
    sa.Column("phase1", sa.ForeignKey("blobs.digest"), nullable=False),
    sa.Column("labelled", sa.ForeignKey("blobs.digest"), nullable=False),
    sa.Column("report", sa.LargeBinary, nullable=False),
)

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("name", sa.String(100), primary_key=True),
    sa.Column("digest", sa.String(64), nullable=False),
)
