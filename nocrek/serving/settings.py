"""A server's settings: the flags of `nocrek serve`, or the args of a Serve config."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field

MAX_BODY = 64 << 20
BATCH = 8


@dataclass(frozen=True)
class ServerSettings:
    __pydantic_config__: ClassVar = ConfigDict(extra="forbid")

    model: str | None = None
    knowledge: str | None = None
    """Made if it is not there. By default in the user's data folder."""
    replicas: Annotated[int, Field(ge=1, le=1024)] = 1
    max_replicas: Annotated[int, Field(ge=1, le=1024)] | None = None
    """If set, the replicas scale with the load, from `replicas` up to this."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: Annotated[int, Field(ge=1)] | None = None
    """CPU cores for each replica. By default CPU replicas share a machine's, and a GPU replica takes up to four."""
    max_queue: Annotated[int, Field(ge=1, le=100_000)] = 64
    """How many captions, and apart from them how many writes, may be under way."""

    def __post_init__(self) -> None:
        if self.most_replicas < self.replicas:
            raise ValueError("max_replicas must be at least replicas")

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or self.replicas

    def threads_of(self, cores: int) -> int:
        return self.threads or max(1, cores // self.most_replicas)
