"""Sanitization of untrusted text for error messages, logs and terminal output."""

import re

# C0 and C1 controls, line and paragraph separators, bidirectional controls, and the surrogates that
# represent undecodable bytes of a file name.
_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)

# `pathlib` reduces the `//` of a URL to `/`, so the common schemes also match with one slash.
_SCHEME = r"(?:://|(?<=http):/|(?<=https):/|(?<=ftp):/|(?<=s3):/|(?<=gs):/)"
_URL_IN_TEXT = re.compile(rf"{_SCHEME}\S*[^\s.,:;)'\"]", re.IGNORECASE)
_URL_PARTS = re.compile(
    r"""
    (?P<scheme> [a-z0-9+.-]* :/+ )?
    (?: [^/?#]*:[^?#]*@                      # user:password@, where the password may contain / or @
      | [^/?#]*@                             # token@
      | [^/?#:\[]*:(?!\d*[/?#])[^@]*@        # user:password@, where the password contains ? or #
    )?
    (?P<location> [^?#]* )
    """,
    re.IGNORECASE | re.VERBOSE,
)
# HTTP libraries and GDAL also print a request path or a file name with its query but without the host.
_QUERY_IN_TEXT = re.compile(r"\?[\w.%-]+=\S*[^\s.,:;)'\"]")


def redact_url(url: str) -> str:
    """Return `url` without its user name, password, query and fragment."""
    match = _URL_PARTS.match(url)
    assert match  # Every group of the pattern can be empty.
    return (match["scheme"] or "") + match["location"]


def redact_secrets(text: str) -> str:
    """Return `text` with `redact_url` applied to every URL, and without any other `?key=value` query.

    Call it before truncating `text`, because a fragment of a URL may not be recognized.
    """
    return _QUERY_IN_TEXT.sub("", _URL_IN_TEXT.sub(lambda match: redact_url(match[0]), text))


def escape_control_characters(text: object) -> str:
    r"""Return `str(text)` with each control character replaced by its escape sequence, such as `\n`.

    A file name can then neither add a line to the output nor send a command to the terminal.
    """
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(text))


def sanitize_message(message: str) -> str:
    """Return an error or log `message` as one line without URL secrets or control characters."""
    return escape_control_characters(redact_secrets(message))
