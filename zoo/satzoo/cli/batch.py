"""The options and the output of the commands that process many scenes."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from satzoo.utils.errors import InputError
from satzoo.utils.text import escape_control_characters

MAX_REPEATED_ERRORS = 3  # The number of scene errors that the final message on stderr quotes.

Result = Mapping[str, Any]

jsonl_option = click.option(
    "--jsonl", "as_jsonl", is_flag=True, help="Print one line of JSON per scene, as soon as it finishes."
)


class BatchPrinter:
    """Prints the results of a batch as text, JSON or JSON Lines. `format_result` returns a scene's status."""

    def __init__(self, format_result: Callable[[Any], str], as_json: bool, as_jsonl: bool) -> None:
        if as_json and as_jsonl:
            raise click.UsageError("--json and --jsonl cannot be combined.")
        self._format_result, self._as_jsonl = format_result, as_jsonl
        self._result_count = self._error_count = 0
        self._first_errors: list[str] = []
        # The `on_result` argument. JSON is one list in the order of the scenes, so it is not streamed.
        self.on_result = None if as_json else self._print_result

    def finish(self, results: Sequence[Result]) -> None:
        """Print the `results` that were not streamed, and raise InputError if any scene failed."""
        if self.on_result is None:
            click.echo(json.dumps(results, indent=2))
        for result in results:
            self._count_result(result)
        if self._error_count:
            quoted = " ".join(self._first_errors) + " ..." * (self._error_count > MAX_REPEATED_ERRORS)
            raise InputError(f"{self._error_count} of {self._result_count} scenes failed. {quoted}")

    def _print_result(self, result: Result) -> None:
        self._count_result(result)
        if self._as_jsonl:
            click.echo(json.dumps(result))
        else:
            status = f"error: {result['error']}" if result["error"] else self._format_result(result)
            click.echo(escape_control_characters(f"{result['path']}: {status}"))

    def _count_result(self, result: Result) -> None:
        self._result_count += 1
        if result["error"]:
            self._error_count += 1
            self._first_errors = [*self._first_errors, result["error"]][:MAX_REPEATED_ERRORS]


def select_sources(sources: Sequence[str], has_error_rows: bool) -> str | Sequence[str]:
    """Return a sole argument as itself, so that the failure of one scene is an ordinary command error."""
    return sources[0] if len(sources) == 1 and not has_error_rows else sources
