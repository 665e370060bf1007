"""The `faultlens` command. Imports are late, because every pool process loads this module."""

import json
import os
from typing import TYPE_CHECKING, Annotated

import typer

from faultlens import demo
from faultlens.errors import FaultlensError

if TYPE_CHECKING:
    from faultlens.settings import Settings

app = typer.Typer(help="Fault diagnosis for manufacturing.", add_completion=False, pretty_exceptions_enable=False)


def _prepare_database(settings: "Settings", exposed: bool) -> bool:
    """Returns whether callers need a key."""
    from faultlens.store.database import Database
    from faultlens.store.keys import create_first_key, stored_digests

    if not settings.database_url:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = Database(settings.url)
    database.migrate()
    if exposed and not settings.key and (key := create_first_key(database)):
        typer.echo(f"Other machines can reach this address, so it needs a key. It is shown once:\n\n  API key: {key}\n")
    needs_key = bool(settings.key or stored_digests(database))
    database.engine.dispose()
    return needs_key


def _demo_text(settings: "Settings", address: str, needs_key: bool) -> str:
    from faultlens.api.pool import new_executor
    from faultlens.demo.install import install

    typer.echo("Preparing the melt-spinning demo. The first start takes a little while.")
    with new_executor() as executor:
        verdict = executor.submit(install, settings.url).result()
    key = ' -H "X-API-Key: $FAULTLENS_API_KEY"' * needs_key
    return (
        f"\nThe study's own fault row (the demo was trained on simulated faults):\n  {verdict}\n\n"
        "Ask for it yourself:\n"
        f"  curl {address}/v1/models/{demo.NAME}/score{key} -H 'Content-Type: application/json' "
        f"-d '{json.dumps(demo.FAULT_ROW)}'\n"
    )


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    workers: Annotated[int, typer.Option(min=1, envvar="FAULTLENS_WORKERS")] = 1,
    with_demo: Annotated[bool, typer.Option("--demo", help="Add the melt-spinning model.")] = False,
) -> None:
    """Run the service."""
    from faultlens.api import server
    from faultlens.api.guard import is_loopback
    from faultlens.settings import Settings

    os.environ["FAULTLENS_WORKERS"] = str(workers)
    os.umask(0o077)  # the database holds a plant's process data
    settings = Settings()
    try:
        listener = server.bind(host, port)
        bound, port = listener.getsockname()[:2]
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound)
        address = f"http://{f'[{shown}]' if ':' in shown else shown}:{port}"
        needs_key = _prepare_database(settings, exposed=not is_loopback(bound))
        demo_text = _demo_text(settings, address, needs_key) if with_demo else ""
        listener.listen()
    except (OSError, FaultlensError) as error:
        typer.echo(f"faultlens cannot start on {host}:{port} with its data in {settings.data_dir}: {error}", err=True)
        raise typer.Exit(1) from None
    typer.echo(f"\nfaultlens is at {address} (Swagger UI: {address}/docs)\n{demo_text}")
    server.run(listener, workers)


@app.command()
def openapi() -> None:
    """Print the OpenAPI document."""
    from faultlens.api.app import create_app

    typer.echo(json.dumps(create_app().openapi(), indent=2))
