"""A blob store belongs to one database, and a process that cannot use its stores says why."""

import os
import shutil
import sqlite3
from contextlib import closing

import psycopg
import pytest

from calibrant.errors import ConflictError, UnavailableError
from calibrant.services import maintenance, models
from calibrant.settings import Settings
from calibrant.storage.migrate import OWNER, open_existing, open_store
from tests.support.pets import stock


def opened(folder, blobs=None, **options):
    settings = Settings(data_dir=folder, storage_url=blobs and str(blobs))
    return open_store(settings, **options)


@pytest.mark.parametrize("made_by_0_1_0", [False, True])
def test_a_drill_cannot_use_the_services_blob_store(store, tmp_path, made_by_0_1_0):
    stock(store)
    blobs = store.blobs.backend.root
    if made_by_0_1_0:
        shutil.rmtree(blobs / OWNER)
    with pytest.raises(ConflictError, match="belongs to another database"):
        opened(tmp_path / "drill", blobs)
    assert maintenance.damaged(open_store(store.settings)) == []

    maintenance.backup(store, tmp_path / "backup")
    maintenance.restore(tmp_path / "backup", drill := opened(tmp_path / "drill"))
    models.delete(drill, "pets")
    assert maintenance.damaged(store) == []


def test_a_copy_of_the_database_is_another_until_it_takes_over(tmp_path):
    first = opened(tmp_path / "first", tmp_path / "blobs")
    (tmp_path / "copy").mkdir()
    with (
        closing(sqlite3.connect(first.database_file)) as source,
        closing(sqlite3.connect(tmp_path / "copy" / first.database_file.name)) as copy,
    ):
        source.backup(copy)
    with pytest.raises(ConflictError, match="--take-over-storage"):
        opened(tmp_path / "copy", tmp_path / "blobs")
    assert opened(tmp_path / "copy", tmp_path / "blobs", take_over=True).tag == first.tag
    with pytest.raises(ConflictError):
        maintenance.sweep(open_existing(first.settings))


def test_a_copy_at_the_same_path_does_not_sweep_the_originals_newer_files(tmp_path):
    data, blobs = tmp_path / "data", tmp_path / "blobs"
    opened(data, blobs).close()
    shutil.copytree(data, tmp_path / "copy")
    with closing(opened(data, blobs)) as original:
        stock(original)
    for path in (files := set(blobs.iterdir())):
        os.utime(path, (0, 0))
    data.rename(tmp_path / "original")
    (tmp_path / "copy").rename(data)  # As on another machine.
    assert maintenance.sweep(opened(data, blobs)) == []
    assert set(blobs.iterdir()) == files
    assert len(maintenance.sweep(opened(data, blobs), requested=True)) == 4


def test_a_copy_of_a_postgresql_database_is_refused(postgres, tmp_path):
    url = postgres.new_database()
    open_store(Settings(data_dir=tmp_path, database_url=url)).close()
    name = url.rpartition("/")[2]
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}_copy TEMPLATE {name}")
    with pytest.raises(ConflictError, match="belongs to another database"):
        open_store(Settings(data_dir=tmp_path, database_url=f"{url}_copy"))


def test_a_data_folder_can_be_moved(tmp_path):
    with closing(opened(tmp_path / "here")) as store:
        stock(store)
    (tmp_path / "here").rename(tmp_path / "there")
    assert models.describe(opened(tmp_path / "there"), "pets").version_count == 3


def test_a_role_that_cannot_create_tables_is_told_so(postgres, tmp_path):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE ROLE visitor LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        settings = Settings(data_dir=tmp_path, database_url=url.replace("calibrant@", "visitor@"))
        with pytest.raises(UnavailableError, match=r"permission denied for schema public.*owner"):
            open_store(settings)
        connection.execute("GRANT CREATE ON SCHEMA public TO visitor")
        with pytest.raises(UnavailableError, match=r"permission denied for database.*owner"):
            open_store(settings)
