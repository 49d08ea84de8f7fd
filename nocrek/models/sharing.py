"""Uploads a model to the Hugging Face Hub."""

import os
import sys
from pathlib import Path

from nocrek.errors import NocrekError, reason, root_reason
from nocrek.models.bundle import FILES, Model, model_folder

_CARD = "README.md"


def push(model: str | os.PathLike[str], repository: str, *, public: bool = False) -> str:
    """Upload a model in one commit, and return the commit's address. A new repository is private unless `public`.

    Its card is the README.md in its folder. Without one, a card is written, unless the repository already has one.
    """
    from huggingface_hub import CommitOperationAdd, HfApi
    from huggingface_hub.errors import HfHubHTTPError

    folder, hub = model_folder(model), HfApi()
    loaded = Model.read(folder)  # A damaged model is not uploaded.
    for checkpoint in (loaded.settings.extractor.checkpoint, loaded.settings.keys.checkpoint):
        if Path(checkpoint).is_absolute():
            print(f"This model needs the encoder in {checkpoint}, which is not uploaded", file=sys.stderr)
    files = {name: (folder / name).read() for name in (*FILES, _CARD) if (folder / name).exists()}
    try:
        name = hub.create_repo(repository.removeprefix("hf://"), private=not public, exist_ok=True).repo_id
        if _CARD not in files and not hub.file_exists(name, _CARD):
            files[_CARD] = _card(loaded, name).encode()
        additions = [CommitOperationAdd(path, data) for path, data in files.items()]
        return hub.create_commit(name, additions, commit_message=f"Upload the model {loaded.id}").commit_url
    except HfHubHTTPError as error:
        refused = error.response.status_code in (401, 403)
        cause = "log in with `hf auth login`, or set HF_TOKEN to a token that may write" if refused else reason(error)
        raise NocrekError(f"{repository}: the Hub refuses this: {cause}") from error
    except Exception as error:  # The Hub's client lets its HTTP library's errors through.
        raise NocrekError(f"{repository}: can't upload: {root_reason(error)}") from error


def _card(model: Model, name: str) -> str:
    settings = model.settings
    encoder = "a local folder" if Path(settings.extractor.checkpoint).is_absolute() else settings.extractor.checkpoint
    parameters = sum(weight.numel() for weight in model.network.parameters())
    return f"""---
library_name: nocrek
pipeline_tag: image-to-text
tags:
- image-captioning
---

# {name}

An image captioner for nocrek, which learns new words while it runs.

```sh
nocrek caption photo.jpg --model {name}
```

| | |
| --- | --- |
| Network | {type(model.network).__name__}, with {parameters:,} parameters and {len(model.lexicon.words):,} words |
| Image encoder | {encoder} ({settings.extractor.kind}), frozen and not included |
| Words held out of training | {", ".join(settings.held_out) or "none"} |

Captions can name things that are not there, and carry the biases of the training data and of the encoder.
"""
