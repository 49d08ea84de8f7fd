"""Loading checkpoints from the Hugging Face Hub or a folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nocrek.errors import MissingCheckpoint, reason


def _missing(checkpoint: str, error: Exception) -> MissingCheckpoint:
    return MissingCheckpoint(f"{checkpoint}: can't load this checkpoint: {reason(error)}")


@contextmanager
def quiet_loading(checkpoint: str) -> Iterator[None]:
    """Load without the report of unused weights, and with a short error."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError) as error:
        raise _missing(checkpoint, error) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def cached_first(load: Any, checkpoint: str, *arguments: str, **options: Any) -> Any:
    """Ask the Hub only for what is not on disk, so that captioning works offline without a wait."""
    try:
        return load(checkpoint, *arguments, local_files_only=True, **options)
    except (OSError, ValueError):
        return load(checkpoint, *arguments, **options)


def file_of(checkpoint: str, name: str) -> Path:
    """Without transformers, which takes seconds to import."""
    from huggingface_hub import hf_hub_download

    try:
        if Path(checkpoint).is_dir():
            return Path(checkpoint, name).resolve(strict=True)
        return Path(cached_first(hf_hub_download, checkpoint, name))
    except (OSError, ValueError) as error:
        raise _missing(checkpoint, error) from error


def config_of(checkpoint: str) -> dict[str, Any]:
    try:
        return dict(json.loads(file_of(checkpoint, "config.json").read_text()))
    except (OSError, ValueError) as error:
        raise _missing(checkpoint, error) from error
