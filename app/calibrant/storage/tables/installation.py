"""What tells this database, and the blobs that it wrote, from any other."""

from sqlalchemy.orm import Mapped, mapped_column

from calibrant.storage.tables.base import Base, new_id


class Installation(Base):
    """One row. Its tag begins the key of each blob written for this database."""

    __tablename__ = "installation"

    tag: Mapped[str] = mapped_column(primary_key=True, default=lambda: new_id()[:8])
