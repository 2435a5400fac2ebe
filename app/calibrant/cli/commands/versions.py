"""Follow jobs, and choose which version is live."""

from typing import TYPE_CHECKING, Annotated

import typer

from calibrant.cli.options import Limit, ModelName, OnlyModel, remote

if TYPE_CHECKING:
    from calibrant.client import Client

app = typer.Typer()

JobId = Annotated[str, typer.Argument(help="The job's id.")]


@app.command(rich_help_panel="Fit")
@remote
def methods(client: "Client") -> object:
    """List the methods, and what each needs."""
    return client.methods()


@app.command(rich_help_panel="Fit")
@remote
def jobs(
    client: "Client",
    job: Annotated[str | None, typer.Argument(help="Show the job with this id.")] = None,
    model: OnlyModel = None,
    status: Annotated[str | None, typer.Option(help="Only those with this status.")] = None,
    limit: Limit = 20,
) -> object:
    """List the newest jobs, or show one."""
    return client.jobs(model, status, limit) if job is None else client.job(job)


@app.command(rich_help_panel="Fit")
@remote
def wait(
    client: "Client",
    job: JobId,
    timeout: Annotated[float | None, typer.Option(help="Give up after these seconds.")] = None,
) -> object:
    """Wait for a job, and fail unless it succeeds."""
    return client.job(job).wait(timeout)


@app.command(rich_help_panel="Fit")
@remote
def cancel(
    client: "Client",
    job: JobId,
    delete: Annotated[bool, typer.Option("--delete", help="Also delete its record.")] = False,
) -> object:
    """Cancel a job. One that has ended stays as it is."""
    ended = client.job(job).cancel()
    if delete:
        ended.delete()
    return ended


@app.command(rich_help_panel="Fit")
@remote
def versions(
    client: "Client",
    model: ModelName,
    version: Annotated[int | None, typer.Argument(help="Show this one.")] = None,
) -> object:
    """List a model's versions, or show one."""
    handle = client.model(model)
    return handle.versions() if version is None else handle.version(version)


@app.command(rich_help_panel="Fit")
@remote
def promote(
    client: "Client",
    model: ModelName,
    version: Annotated[int, typer.Argument(help="0 is the raw model.")],
) -> object:
    """Make a version live, whatever its figures."""
    return client.model(model).promote(version)


@app.command(rich_help_panel="Fit")
@remote
def rollback(client: "Client", model: ModelName) -> object:
    """Go back to the version that was live before."""
    return client.model(model).rollback()


@app.command(rich_help_panel="Operate")
@remote
def workers(client: "Client") -> object:
    """List the workers that are alive."""
    return client.workers()


@app.command(rich_help_panel="Operate")
@remote
def audit(client: "Client", model: OnlyModel = None, limit: Limit = 50) -> object:
    """Show who changed what, the newest first."""
    return client.audit(model, limit)
