"""A server's settings: the flags of `nocrek serve`, or the args of a Serve config."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field

MAX_BODY = 64 << 20
LARGE_BODY = 4 << 20
"""Bodies of this size or more may have to wait for memory."""
MAX_IMPORT = 4 << 30
IMPORT_PATH = "/v1/import"
"""The one route whose body goes to disk, and so may be as large as MAX_IMPORT."""
BATCH = 8


@dataclass(frozen=True)
class ServerSettings:
    __pydantic_config__: ClassVar = ConfigDict(extra="forbid")

    model: str | None = None
    writer: str | None = None
    """A pretrained checkpoint that writes the sentence."""
    knowledge: str | None = None
    """The store, which is made if it is missing. By default it is in the user's data folder."""
    library: str | None = None
    """A table of `nocrek caption --output`, which the page then shows for review."""
    replicas: Annotated[int, Field(ge=1, le=1024)] = 1
    max_replicas: Annotated[int, Field(ge=1, le=1024)] | None = None
    """If set, the replicas scale with the load, from `replicas` up to this."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: Annotated[int, Field(ge=1)] | None = None
    """CPU cores for each replica. By default CPU replicas share a machine's, and a GPU replica takes up to four."""
    max_queue: Annotated[int, Field(ge=1, le=100_000)] = 64
    """How many captions may be under way at once. Writes have a limit of their own, of the same size."""
    allow_host: tuple[str, ...] = ()
    """More names that the server answers to, such as that of a proxy in front of it."""

    def __post_init__(self) -> None:
        if self.most_replicas < self.replicas:
            raise ValueError("max_replicas must be at least replicas")

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or self.replicas

    def threads_of(self, cores: int) -> int:
        """The cores for each CPU replica, on a machine that has `cores`."""
        return self.threads or max(1, cores // self.most_replicas)
