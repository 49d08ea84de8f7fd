"""A small library, and a model that captions it in milliseconds."""

import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import pytest
import torch

from nocrek import KnowledgeStore
from nocrek.captioning.pipeline import Pipeline
from nocrek.library import job
from nocrek.photos.images import load_image
from nocrek.recognition.recogniser import Recogniser
from nocrek.recognition.sightings import Match, Sighting
from nocrek.vision.siglip import Siglip

NAME = "Café <Luna> & Co"
BOX = (0.25, 0.0, 0.75, 0.5)
READERS = {"parquet": pyarrow.parquet.read_table, "csv": pyarrow.csv.read_csv, "jsonl": pyarrow.json.read_json}
FILES = ["photos/0.png", "photos/1.png", "photos/2.png", "photos/3.png", "photos/trip/4.png"]


def rows(name="out.parquet"):
    return READERS[name.rpartition(".")[2]](name).to_pylist()


@pytest.fixture
def words(tmp_path):
    store = KnowledgeStore.create(tmp_path / "words", empty=True)
    store.add(NAME, definition="a star")
    return store


@pytest.fixture
def caption(cli, tiny_model, shapes, words, tmp_path, monkeypatch):
    """Runs `nocrek caption` in a folder that holds FILES, in batches of two."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(job, "BATCH", 2)
    Path("photos/trip").mkdir(parents=True)
    for number, file in enumerate(FILES):
        shutil.copy(shapes / f"{number:03d}.png", file)
    return lambda *arguments: cli("caption", "--model", tiny_model, "--knowledge", words.uri, *arguments)


@pytest.fixture
def encoded(monkeypatch):
    """The number of photos in each call of the encoder."""
    calls, scenes = [], Siglip.scenes
    monkeypatch.setattr(Siglip, "scenes", lambda self, images: calls.append(len(images)) or scenes(self, images))
    return calls


@pytest.fixture
def seen(monkeypatch):
    """Puts a script in recognition's place: `seen[name] = {file: confidence}`. Each name needs one look at a photo."""
    script, entries = {}, {}

    def sightings(self, photo, *_):
        found = []
        for name, files in script.items():
            if name not in photo.looks:
                pixels = photo.crop().tobytes()
                fitting = [files[file] for file in files if load_image(file).tobytes() == pixels]
                photo.looks[name] = torch.tensor(fitting[:1])
            found += [Sighting(BOX, (Match(entries[name], value),)) for value in photo.looks[name].tolist()]
        return found

    def constraints(self, options, vocabulary, resolve=Pipeline.constraints):
        entries.update({entry.name: entry for entry in vocabulary})
        return resolve(self, replace(options, vocabulary=()), vocabulary)  # The random model retrieves no name.

    monkeypatch.setattr(Pipeline, "constraints", constraints)
    monkeypatch.setattr(Recogniser, "sightings", sightings)
    return script
