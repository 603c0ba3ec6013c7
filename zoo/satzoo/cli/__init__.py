"""The `satzoo` command. Each subcommand parses its arguments, calls one function and prints the result.

Subcommands import their implementation inside the function body, so that `--help` starts quickly.
"""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from satzoo.cli.data import data
from satzoo.cli.detect import detect
from satzoo.cli.evaluate import evaluate
from satzoo.cli.forge import forge
from satzoo.cli.remove import evaluate_removal, remove
from satzoo.cli.serving import models, serving_config
from satzoo.cli.splice import splice
from satzoo.cli.train import export, train, verify
from satzoo.cli.translate import translate
from satzoo.utils.errors import InputError
from satzoo.utils.stderr import allow_stderr_suppression
from satzoo.utils.text import sanitize_message


class _ErrorReportingGroup(click.Group):
    """Reports errors that the user can correct as one sanitized line, without a traceback."""

    def invoke(self, context: click.Context) -> Any:
        with _translate_errors(), allow_stderr_suppression():
            return super().invoke(context)


class _SanitizingFormatter(logging.Formatter):
    """Removes URL secrets and escapes control characters in log messages."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return sanitize_message(super().formatMessage(record))


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (BrokenPipeError, click.exceptions.NoArgsIsHelpError):
        raise
    except click.ClickException as error:  # A usage error can quote an argument.
        error.message = sanitize_message(error.message)  # type: ignore[misc]
        raise
    except InputError as error:
        raise click.ClickException(sanitize_message(str(error))) from None
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        raise click.ClickException(sanitize_message(f"{prefix}{error.strerror or error}")) from None


@click.group(cls=_ErrorReportingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="satzoo")
def main() -> None:
    """Generate manipulated satellite images with ground truth, and detect them."""
    # SystemExit unwinds the stack, which removes temporary files.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    handler = logging.StreamHandler()
    handler.setFormatter(_SanitizingFormatter())
    logger = logging.getLogger("satzoo")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    logger.propagate = False


for command in (
    train,
    translate,
    splice,
    remove,
    detect,
    forge,
    evaluate,
    evaluate_removal,
    models,
    export,
    verify,
    serving_config,
    data,
):
    main.add_command(command)
