"""Files as replies."""

from fastapi.responses import FileResponse

from calibrant.limits import MIB


class Download(FileResponse):
    """Each piece costs a hop to a thread, and Starlette's pieces are 64 KiB."""

    chunk_size = MIB
