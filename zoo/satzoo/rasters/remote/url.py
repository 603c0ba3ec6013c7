"""The URL of a remote scene. Only a string can become one, so no path in a local file causes a request."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urljoin

from satzoo.utils.text import redact_url

_SCHEME = re.compile(r"(https?|s3)://", re.IGNORECASE)


@dataclass(frozen=True)
class Url:
    """An `https://`, `http://` or `s3://` URL, with the attributes of `Path` that describe a file name.

    `href` can contain a password or a signature. `str` and `repr` omit them.
    """

    href: str

    def __str__(self) -> str:
        return redact_url(self.href)

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"

    @property
    def is_s3(self) -> bool:
        """Whether the scheme is `s3`."""
        return self.href[:3].lower() == "s3:"

    @property
    def name(self) -> str:
        """The last path segment. An S3 key has no percent-encoding."""
        return PurePosixPath(str(self) if self.is_s3 else unquote(str(self)).replace("\0", "")).name

    @property
    def stem(self) -> str:
        """`name` without its suffix."""
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        """The extension of `name`, with its dot."""
        return PurePosixPath(self.name).suffix

    def is_file(self) -> bool:
        """Return False: a URL is not a local file."""
        return False

    def is_dir(self) -> bool:
        """Return whether this is an S3 prefix, which ends with a slash."""
        return self.is_s3 and self.href.endswith("/")

    def join(self, reference: str) -> str:
        """Return `reference`, a link in the document at this URL, as an absolute URL."""
        if not self.is_s3 or ":" in reference:
            return urljoin(self.href, reference)
        bucket, key = self.split_s3()
        return f"s3://{bucket}{posixpath.normpath(posixpath.join('/', posixpath.dirname(key), reference))}"

    def split_s3(self) -> tuple[str, str]:
        """Return the bucket and the key of an S3 URL."""
        bucket, _, key = self.href[len("s3://") :].partition("/")
        return bucket, key


Source = Path | Url


def parse_source(source: str | Source) -> Source:
    """Return a string that starts with `https://`, `http://` or `s3://` as a Url, and any other as a Path."""
    if isinstance(source, str):
        return Url(source) if _SCHEME.match(source) else Path(source)
    return source if isinstance(source, Url) else Path(source)
