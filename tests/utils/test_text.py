import logging
import pickle
from pathlib import Path

import click
import pytest

from satzoo.cli import main
from satzoo.utils.errors import InputError
from satzoo.utils.text import escape_control_characters, redact_secrets

SIGNED_URL = "https://user:SECRET@example.test/a.tif?sig=SECRET"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{SIGNED_URL}: not found.", "https://example.test/a.tif: not found."),
        (f"{Path(SIGNED_URL)} is missing", "https:/example.test/a.tif is missing"),
        (f"'/vsicurl/{SIGNED_URL}' failed", "'/vsicurl/https://example.test/a.tif' failed"),
        ("https://SECRET@example.test:8080/a", "https://example.test:8080/a"),
        ("https://user:SEC@R/ET@example.test/a", "https://example.test/a"),
        ("https://user:SEC#R?ET@example.test/a?sig=SECRET", "https://example.test/a"),
        ("https://example.test:8080/a?email=a@b.test&sig=SECRET", "https://example.test:8080/a"),
        ("https://example.test/a?SECRET", "https://example.test/a"),
        ("https://example.test/a#token=SECRET", "https://example.test/a"),
        ("s3://key:SECRET@bucket/a.tif", "s3://bucket/a.tif"),
        ("Max retries with url: /v1?key=SECRET (Caused by", "Max retries with url: /v1 (Caused by"),
        ("/vsicurl?url=https%3A%2F%2Fuser%3ASECRET%40example.test", "/vsicurl"),
        (
            "Did you mean 'red'? See https://example.test/a@2x.",
            "Did you mean 'red'? See https://example.test/a@2x.",
        ),
    ],
)
def test_redact_secrets_keeps_only_scheme_host_and_path(text, expected):
    assert redact_secrets(text) == expected


def test_input_error_redacts_url_and_is_picklable():
    assert str(pickle.loads(pickle.dumps(InputError(SIGNED_URL)))) == "https://example.test/a.tif"


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("a\nb.tif: pristine", r"a\nb.tif: pristine"),
        ("\r\x1b[2K\x9b", r"\r\x1b[2K\x9b"),
        ("a\u2028b\u202e", r"a\u2028b\u202e"),
        ("caf\udce9.tif", r"caf\udce9.tif"),
        ("Vallée 東京.tif", "Vallée 東京.tif"),
    ],
)
def test_escape_control_characters_returns_printable_text(file_name, expected):
    assert escape_control_characters(file_name) == expected


@pytest.mark.parametrize("error_type", [InputError, OSError, click.ClickException])
def test_cli_sanitizes_errors_and_logs(run_command, monkeypatch, error_type):
    @click.command()
    def raise_error():
        logging.getLogger("satzoo.example").warning("a\nb %s", SIGNED_URL)
        raise error_type(f"c\nd {SIGNED_URL}")

    monkeypatch.setitem(main.commands, "fail", raise_error)
    result = run_command("fail")
    assert result.exit_code == 1
    assert result.stderr.splitlines() == [
        r"a\nb https://example.test/a.tif",
        r"Error: c\nd https://example.test/a.tif",
    ]
