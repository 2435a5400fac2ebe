"""What many routes share. The parameters are async so that none costs a hop to a thread."""

from typing import Annotated

from fastapi import Depends, Header, Path, Query, Request
from fastapi.responses import FileResponse

from calibrant.limits import MIB
from calibrant.services.keys import Caller
from calibrant.services.paging import Paging
from calibrant.storage.store import Store


async def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


async def _paging(
    limit: Annotated[int, Query(ge=1, le=1000, description="The most items to return.")] = 100,
    after: Annotated[str | None, Query(description="The `next` of the previous page.")] = None,
) -> Paging:
    return Paging(limit, after)


StoreDep = Annotated[Store, Depends(_store)]
CallerDep = Annotated[Caller, Depends(_caller)]
PagingDep = Annotated[Paging, Depends(_paging)]

ModelName = Annotated[str, Path(description="The model's name.", examples=["pets"])]

IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=255,
        description="Sent again with the same request, it gives the first job instead of another.",
    ),
]
"""Declare it as `idempotency_key: IdempotencyKey = None`."""


class Download(FileResponse):
    """Each piece costs a hop to a thread, and Starlette's pieces are 64 KiB."""

    chunk_size = MIB
