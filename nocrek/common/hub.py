"""Loading checkpoints from the Hugging Face Hub or a folder.

Files are fetched at a fixed revision, and transformers only ever sees their folder. So a checkpoint that is in the
cache loads with no request, and transformers can't take a file that it failed to fetch for one that doesn't exist.
"""

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from nocrek.errors import MissingCheckpoint, reason, root_reason

_CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
# transformers can't be imported by two threads at once, and it changes torch's defaults while it loads a model.
_LOADING = threading.RLock()
_WORD_PIECES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt")
_SMOLVLM = (
    *("added_tokens.json", "chat_template.json", "generation_config.json", "merges.txt", "preprocessor_config.json"),
    *("processor_config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json", "vocab.json"),
)
_TOKENIZER_PATTERNS = [
    *("*token*.json", "*processor*.json", "vocab.*", "merges.txt", "*.model"),
    *("chat_template.*", "generation_config.json"),
]


@dataclass(frozen=True)
class Pin:
    revision: str
    tokenizer_files: tuple[str, ...]
    """What the tokenizer or processor reads."""


PINS = {
    "google/siglip-base-patch16-224": Pin(
        "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        ("special_tokens_map.json", "spiece.model", "tokenizer.json", "tokenizer_config.json"),
    ),
    "google-bert/bert-base-uncased": Pin("86b5e0934494bd15c9632b12f734a8a67f723594", _WORD_PIECES),
    "sentence-transformers/all-MiniLM-L6-v2": Pin(
        "1110a243fdf4706b3f48f1d95db1a4f5529b4d41", (*_WORD_PIECES, "special_tokens_map.json")
    ),
    "facebook/detr-resnet-50": Pin("1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", ("preprocessor_config.json",)),
    "facebook/dinov2-small": Pin("ed25f3a31f01632728cabb09d1542f84ab7b0056", ("preprocessor_config.json",)),
    "google/owlvit-base-patch32": Pin(
        "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
        ("merges.txt", "special_tokens_map.json", "tokenizer_config.json", "vocab.json"),
    ),
    "HuggingFaceTB/SmolVLM-256M-Instruct": Pin("d039ab0d4b9311b617e8ffec1d06c8464364aeb3", _SMOLVLM),
    "HuggingFaceTB/SmolVLM-500M-Instruct": Pin("753c1752602b5e739af7a7fa6947a635051897a3", _SMOLVLM),
}


def _missing(checkpoint: str, cause: str) -> MissingCheckpoint:
    return MissingCheckpoint(f"{checkpoint}: can't load this checkpoint: {cause}")


@contextmanager
def _named_errors(checkpoint: str) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise _missing(checkpoint, reason(error)) from error


@contextmanager
def _fetching(checkpoint: str, what: str) -> Iterator[None]:
    from huggingface_hub.errors import HfHubHTTPError

    try:
        yield
    except (HfHubHTTPError, ValueError) as error:  # No such repository or file, or not a name at all.
        raise _missing(checkpoint, f"it is no folder, and the Hub does not give {what}: {reason(error)}") from error
    except Exception as error:  # The Hub's client lets its HTTP library's errors through.
        cause = f"{what} is not in the cache, and can't be fetched ({root_reason(error)})"
        raise _missing(checkpoint, f"{cause}; for use offline, run `nocrek fetch` first") from error


@contextmanager
def quiet_loading(checkpoint: str) -> Iterator[None]:
    """Load in one thread at a time, without the report of unused weights, and with a short error."""
    with _LOADING:
        from transformers.utils import logging

        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            with _named_errors(checkpoint):
                yield
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()


def _revision(checkpoint: str) -> str | None:
    """Return the pinned commit. Any other name stays at the commit that was first fetched."""
    from huggingface_hub import try_to_load_from_cache

    if checkpoint in PINS:
        return PINS[checkpoint].revision
    config = try_to_load_from_cache(checkpoint, _CONFIG)
    return Path(config).parent.name if isinstance(config, str) else None


def file_of(checkpoint: str, name: str) -> Path:
    """Fetch one file of a checkpoint. This needs no transformers, which takes seconds to import."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if Path(checkpoint).is_dir():
        if not Path(checkpoint, name).is_file():
            raise _missing(checkpoint, f"the folder has no {name}")
        return Path(checkpoint, name).absolute()
    with _fetching(checkpoint, name):
        revision = _revision(checkpoint)
        # Even for a cached file, a download first asks the Hub what to put into its user agent.
        cached = try_to_load_from_cache(checkpoint, name, revision=revision)
        return Path(cached if isinstance(cached, str) else hf_hub_download(checkpoint, name, revision=revision))


def config_of(checkpoint: str) -> dict[str, Any]:
    with _named_errors(checkpoint):
        return dict(json.loads(file_of(checkpoint, _CONFIG).read_bytes()))


def _fetch(checkpoint: str, names: tuple[str, ...], patterns: list[str]) -> Path:
    """Fetch `names` of a pinned checkpoint, or the files of another that match `patterns`. Returns their folder."""
    from huggingface_hub import snapshot_download

    folder = file_of(checkpoint, _CONFIG).parent
    if checkpoint in PINS:
        for name in names:
            file_of(checkpoint, name)
    elif not Path(checkpoint).is_dir():
        with _fetching(checkpoint, " or ".join(patterns)):
            snapshot_download(
                checkpoint,
                revision=folder.name,
                allow_patterns=[_CONFIG, *patterns],  # It warns when nothing matches.
                ignore_patterns="*/*",
                tqdm_class=_bar(),
            )
    return folder


def fetch_files(repository: str, names: tuple[str, ...]) -> Path:
    """Fetch files of one commit of "owner/name@revision", by default the newest. Offline, the cache's is used."""
    from huggingface_hub import snapshot_download

    name, _, revision = repository.partition("@")
    with _fetching(repository, "it"):
        return Path(snapshot_download(name, revision=revision or None, allow_patterns=[*names], tqdm_class=_bar()))


def _bar() -> Any:
    from tqdm import tqdm

    return partial(tqdm, leave=False, disable=None)  # The Hub's own bars stay, even for cached files.


def fetch_weights(checkpoint: str) -> Path:
    """Put a checkpoint's weights into the cache, and return their folder."""
    folder = _fetch(checkpoint, (_WEIGHTS,), ["model*.safetensors*"])
    # Many repositories hold the same weights in both formats.
    return folder if any(folder.glob("model*.safetensors")) else _fetch(checkpoint, (), ["pytorch_model*.bin*"])


def weights_digest(checkpoint: str) -> str:
    """Identify the weights that a name stands for now. Empty for a pinned name, whose weights never change."""
    if checkpoint in PINS and not Path(checkpoint).is_dir():
        return ""
    folder = fetch_weights(checkpoint)
    files = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    with _named_errors(checkpoint):
        return hashlib.sha256(b"".join(map(_file_digest, files))).hexdigest()[:16]


def _file_digest(file: Path) -> bytes:
    """Return a file's SHA-256. It is kept in the user's cache, so that a large file is read once after each change."""
    import platformdirs

    status = file.stat()
    state = repr((file.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    kept = platformdirs.user_cache_path("nocrek") / "digests" / hashlib.sha256(state.encode()).hexdigest()
    with suppress(OSError):
        if len(digest := kept.read_bytes()) == hashlib.sha256().digest_size:
            return digest
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").digest()
    with suppress(OSError):  # The cache may be read-only.
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(digest)
    return digest


def fetch_tokenizer(checkpoint: str) -> Path:
    """Put the files of a checkpoint's tokenizer or processor into the cache, and return their folder."""
    names = PINS[checkpoint].tokenizer_files if checkpoint in PINS else ()
    return _fetch(checkpoint, names, _TOKENIZER_PATTERNS)


def load_pretrained(class_name: str, checkpoint: str, **options: Any) -> Any:
    """Load a transformers model, tokenizer or processor, such as "AutoModel", from a Hub name or a folder."""
    is_model = "Tokenizer" not in class_name and "Processor" not in class_name
    folder = fetch_weights(checkpoint) if is_model else fetch_tokenizer(checkpoint)
    with quiet_loading(checkpoint):
        import transformers

        kind = getattr(transformers, class_name)
        try:
            loaded = kind.from_pretrained(folder, **options)
        except Exception as error:  # Each format's reader has its own kinds.
            part = "weights" if is_model else "tokenizer files"
            raise _missing(checkpoint, f"its {part} can't be read: {reason(error)}") from error
    # Without its files, transformers makes a tokenizer that reads every word as unknown.
    if "Tokenizer" in class_name and len(loaded) <= len(loaded.all_special_ids):
        raise _missing(checkpoint, "its tokenizer has no vocabulary (tokenizer.json or vocab.txt is missing)")
    return loaded
