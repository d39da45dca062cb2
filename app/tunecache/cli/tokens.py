"""The `token create`, `token list` and `token revoke` commands."""

import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tunecache.cli import options, output
from tunecache.core.errors import AccessDeniedError, UnavailableError
from tunecache.core.tokens import EVERY_NAMESPACE, ROLES
from tunecache.core.validation import check_name

if TYPE_CHECKING:
    from tunecache.client.api import ApiClient
    from tunecache.client.schemas import NewTokenOut


@click.group()
def token() -> None:
    """Create, list and revoke tokens. Requires an admin token."""


@token.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(ROLES, case_sensitive=False),
    default="read",
    show_default=True,
    help="What the token may do. write shares tuning results, and publish also shares compiled code.",
)
@click.option(
    "--all-namespaces",
    is_flag=True,
    help="Make the token valid in every namespace, instead of only in --namespace.",
)
@click.option(
    "--expires",
    type=options.parse_deadline,
    metavar="TIME",
    help="When the token expires, such as 90d or 2027-03-01.",
)
@options.reason
@options.as_json
@options.with_api
def create(
    api: "ApiClient",
    name: str,
    role: str,
    all_namespaces: bool,
    expires: str | None,
    reason: str | None,
    as_json: bool,
) -> None:
    """Create a token, and print its secret. The secret is shown only once."""
    if (
        all_namespaces
        and click.get_current_context().get_parameter_source("namespace") == ParameterSource.COMMANDLINE
    ):
        raise click.UsageError("give either --namespace or --all-namespaces.")
    namespace = EVERY_NAMESPACE if all_namespaces else api.namespace
    body = {"name": name, "role": role, "namespace": namespace, "expires_at": expires, "reason": reason}
    created = _create(api, name, body)
    if as_json:
        output.print_json(created)
        return
    output.echo(created["token"])
    where = "every namespace" if all_namespaces else f"namespace {namespace}"
    until = f", until {output.format_time(created['expires_at'])} UTC" if created["expires_at"] else ""
    output.note(
        f"Token {name} has the role {role} in {where}{until}. Keep the secret: it is not shown again."
    )
    if role == "publish":
        output.note(f"Whoever has it can run code in every job that uses {where}.")


def _create(api: "ApiClient", name: str, body: dict[str, Any]) -> "NewTokenOut":
    try:
        return api.create_token(body, idempotency_key=secrets.token_hex(16))
    except UnavailableError as error:
        raise UnavailableError(
            f"{error} An attempt that got no response may have created token {name}, whose secret is then "
            "lost. If `tunecache token list` shows that it was created just now, revoke it and create it "
            "again."
        ) from None


@token.command("list")
@options.as_json
@options.with_api
def list_tokens(api: "ApiClient", as_json: bool) -> None:
    """List the tokens of every namespace that you administer."""
    response = api.list_tokens()
    if as_json:
        output.print_json(response)
    elif not response["tokens"]:
        output.note("There are no tokens. `tunecache token create NAME` creates one.")
    else:
        output.print_table(
            (
                "NAME",
                "ROLE",
                "NAMESPACE",
                "STATE",
                "MADE BY",
                "MADE (UTC)",
                "EXPIRES (UTC)",
                "LAST USED (UTC)",
            ),
            [
                [
                    listed["name"],
                    listed["role"],
                    listed["namespace"],
                    listed["state"],
                    listed["created_by"],
                    output.format_time(listed["created_at"]),
                    output.format_time(listed["expires_at"]) if listed["expires_at"] else "never",
                    output.format_time(listed["last_used_at"] or "-"),
                ]
                for listed in response["tokens"]
            ],
        )


@token.command()
@click.argument("name")
@options.reason
@options.yes
@options.as_json
@options.with_api
def revoke(api: "ApiClient", name: str, reason: str | None, yes: bool, as_json: bool) -> None:
    """Revoke a token. This takes effect on every replica at once."""
    output.confirm(f"This permanently revokes token {check_name('token', name)} at {api.url}.", yes=yes)
    revoked: Mapping[str, object]
    try:
        revoked = api.revoke_token(name, reason)
    except AccessDeniedError as error:
        # An admin revoked its own token, the response was lost, and the retry carried the revoked token.
        if not (api.retries and str(error).startswith(f"token {name} was revoked.")):
            raise
        revoked = {"name": name, "role": "admin", "state": "revoked"}
    if as_json:
        output.print_json(revoked)
        return
    output.echo(f"Token {name} is revoked.")
    if revoked["role"] != "read":
        output.note(f"Its entries stay valid. `tunecache invalidate --writer {name}` removes them.")
    if revoked["role"] in ("publish", "admin"):
        output.note("Until you run that, jobs also keep loading the compiled code that it shared.")
