"""A progress bar that appears in terminals and notebooks, and nowhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from calibrant.client.transport import OnProgress


@contextmanager
def progress_bar(title: str, wanted: bool = True) -> Iterator[OnProgress]:
    in_notebook = "ipykernel" in sys.modules
    if not (wanted and (in_notebook or sys.stderr.isatty())):
        yield lambda done: None
        return
    from tqdm.auto import tqdm

    form = "{desc} {percentage:3.0f}%|{bar:30}| {elapsed}"
    with tqdm(desc=title, total=1, bar_format=form, leave=False, delay=0.2) as bar:

        def advance(done: float) -> None:
            bar.update(done - bar.n)

        yield advance
