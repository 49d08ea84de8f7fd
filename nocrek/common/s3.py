"""Where an S3 bucket is and who may use it, as boto3 resolves them, for boto3, pyarrow and Lance alike.

Each of the three reads a different part of AWS's settings, so left alone they could reach different servers.
The endpoint and region travel with a `Server`. Credentials never do: each process resolves its own.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, urlencode

from pyarrow import fs

from nocrek.errors import NocrekError, Unavailable, reason

_URI_OPTIONS = ("endpoint_override", "scheme", "region")
_AMAZON = re.compile(r"https://s3([.-][a-z0-9-]+)?\.amazonaws\.com(\.cn)?")
_MACHINE_ROLES = ("iam-role", "container-role", "assume-role-with-web-identity")

Keys = tuple[str, str, str | None]


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Raise boto3's errors as a file's: a lost race, a refusal, or a plain OSError that another try may mend."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        kind = FileExistsError if status in (409, 412) else OSError if status >= 500 else PermissionError
        raise kind(reason(error)) from error
    except BotoCoreError as error:
        raise OSError(reason(error)) from error


@dataclass(frozen=True)
class Server:
    """An S3 service. Without an endpoint, it is Amazon's."""

    endpoint: str | None
    region: str

    def _connected(self) -> tuple[Any, Any]:
        return _connect(self, frozenset(item for item in os.environ.items() if item[0].startswith(("AWS_", "HOME"))))

    def _keys(self) -> Keys | None:
        """Return the current keys, or None for a machine's role, which each client finds and renews itself."""
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            credentials = self._connected()[1]
            if credentials is None or credentials.method in _MACHINE_ROLES:
                return None
            frozen = credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise NocrekError(f"no credentials for S3: {reason(error)}") from error
        return frozen.access_key, frozen.secret_key, frozen.token

    def filesystem(self) -> fs.FileSystem:
        return _filesystem(self, self._keys())

    def lasting_filesystem(self) -> fs.FileSystem:
        """A file system to keep for hours. pyarrow renews keys that expire, unless they are an assumed role's."""
        credentials = self._connected()[1]
        renewed = hasattr(credentials, "refresh_needed") and credentials.method != "assume-role"
        return _filesystem(self, None) if renewed else self.filesystem()

    def is_down(self, path: str) -> bool:
        """Whether the bucket of "bucket/key" gives no answer, or a server error."""
        try:
            find_server(path, urlencode({"endpoint_override": self.endpoint or "", "region": self.region}))
        except NocrekError as error:
            return isinstance(error, Unavailable)
        return False

    def put_if_unchanged(self, path: str, data: bytes, expected: bytes | None) -> bool:
        """Write "bucket/key" if it holds `expected`, and return whether it did. Failures are raised as OSError."""
        client, (bucket, _, key) = self._connected()[0], path.partition("/")
        found, condition = None, {"IfNoneMatch": "*"}
        try:
            with _as_os_errors():
                with suppress(client.exceptions.NoSuchKey):
                    reply = client.get_object(Bucket=bucket, Key=key)
                    found, condition = reply["Body"].read(), {"IfMatch": reply["ETag"]}
                if found == expected:
                    client.put_object(Bucket=bucket, Key=key, Body=data, **condition)
        except FileExistsError:
            return False
        return found in (expected, data)  # It holds `data` if only the reply to an earlier try was lost.

    def delete(self, path: str) -> None:
        """Delete "bucket/key" alone, where pyarrow would put an object for its folder in its place."""
        bucket, _, key = path.partition("/")
        with _as_os_errors():
            self._connected()[0].delete_object(Bucket=bucket, Key=key)

    def lance_options(self) -> dict[str, str]:
        keys = zip(
            ("aws_access_key_id", "aws_secret_access_key", "aws_session_token"), self._keys() or (), strict=False
        )
        endpoint = {"aws_endpoint": self.endpoint, "allow_http": "true"} if self.endpoint else {}
        return {"aws_region": self.region, **endpoint, **{name: value for name, value in keys if value}}


@lru_cache(8)
def _connect(server: Server, settings: object) -> tuple[Any, Any]:
    """Return a client and its credentials. `settings` only keys the cache."""
    import boto3

    session = boto3.Session(region_name=server.region)
    return session.client("s3", endpoint_url=server.endpoint), session.get_credentials()


class _FileSystem(fs.S3FileSystem):
    server: Server

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle no keys, since Ray Tune stores its file system in the sweep's folder."""
        return Server.lasting_filesystem, (self.server,)


@lru_cache(8)
def _filesystem(server: Server, keys: Keys | None) -> fs.FileSystem:
    given = dict(zip(("access_key", "secret_key", "session_token"), keys or (), strict=False))
    made = _FileSystem(
        endpoint_override=server.endpoint, region=server.region, connect_timeout=10, request_timeout=60, **given
    )
    made.server = server
    return made


def find_server(path: str, query: str) -> Server:
    """Resolve the server of "bucket/key" from an address's query and AWS's settings, and check that it answers."""
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    options, bucket = dict(parse_qsl(query)), path.partition("/")[0]
    if unknown := sorted(set(options) - set(_URI_OPTIONS)):
        raise NocrekError(f"s3://{path}: unknown option {unknown[0]!r}; use {', '.join(_URI_OPTIONS)}")
    endpoint = options.get("endpoint_override")
    if endpoint and "://" not in endpoint:
        endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
    # pyarrow and Lance retry for minutes and bury the cause; boto3 can be told to answer at once.
    config = Config(connect_timeout=4, read_timeout=8, retries={"total_max_attempts": 2})
    try:
        region = options.get("region") or os.environ.get("AWS_REGION")
        client = boto3.Session().client("s3", endpoint_url=endpoint, region_name=region, config=config)
        reply = client.head_bucket(Bucket=bucket)
    except ClientError as error:
        causes = {"404": "does not exist", "403": "refuses these credentials"}
        cause = causes.get(error.response["Error"]["Code"], f"can't be used: {reason(error)}")
        kind = Unavailable if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500 else NocrekError
        raise kind(f"s3://{path}: bucket {bucket!r} {cause}") from error
    except (BotoCoreError, ValueError) as error:
        raise Unavailable(f"s3://{path}: bucket {bucket!r} can't be reached: {reason(error)}") from error
    # Amazon's address goes by the bucket's region, which may not be the one that was asked.
    endpoint = None if _AMAZON.fullmatch(client.meta.endpoint_url) else client.meta.endpoint_url
    return Server(endpoint, reply.get("BucketRegion") or client.meta.region_name or "us-east-1")
