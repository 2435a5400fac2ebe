"""The tables, one topic a module. Importing a module here adds its tables to `Base.metadata`."""

from calibrant.storage.tables import access, installation, jobs, models, traffic

__all__ = ["access", "installation", "jobs", "models", "traffic"]
