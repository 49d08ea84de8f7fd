"""A machine whose Hub cache is empty, and then one that is offline."""

import json
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import pytest
import torch
from huggingface_hub import constants
from mock_hub import MockHub
from safetensors.torch import load_file

import nocrek
from nocrek import Captioner, KnowledgeStore, NocrekError
from nocrek.common.hub import PINS, load_pretrained
from nocrek.common.storage import Location
from nocrek.data.captions.annotations import AnnotatedPhoto
from nocrek.data.shards import Split, write_shard
from nocrek.data.texts import text_spec
from nocrek.training.job import make_job
from nocrek.training.recipe import load_recipe
from nocrek.vision.regions import Scenes

BERT, MINILM = "google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
SIGLIP = "someone/siglip"
RECIPES = sorted(file.stem for file in Path(nocrek.__file__).with_name("recipes").glob("*.yaml"))
RECIPES = [name for name in RECIPES if not load_recipe(name).finetune]  # Those need a trained model, and have a test.


def point_at(monkeypatch, url):
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")


@pytest.fixture
def hub(tiny_checkpoints, tmp_path, monkeypatch):
    """A Hub with tiny checkpoints under the real names, and an empty cache."""
    with MockHub() as server:
        server.publish(SIGLIP, tiny_checkpoints[0])
        for name in (BERT, MINILM):
            files = server.publish(name, tiny_checkpoints[1])
            for file in set(PINS[name].tokenizer_files) - set(files):  # transformers no longer writes these.
                files[file] = tmp_path / file
                files[file].write_text("{}" if file.endswith(".json") else "")
        point_at(monkeypatch, server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server


@pytest.fixture(scope="module")
def boxed(shards, tmp_path_factory):
    """The shapes with a box on each, which the papers' recipes need, and the starter's split of texts."""
    root, split = Location.parse(tmp_path_factory.mktemp("boxed")), Split.open(Location.parse(shards), "train")
    examples = list(split.examples())
    tags = [[word for word in ("circle", "square") if word in it.captions[0]] for it in examples]
    photos = [
        AnnotatedPhoto(it.id, "", it.captions, own, [[0, 0, 1, 1]] * len(own))
        for it, own in zip(examples, tags, strict=True)
    ]
    write_shard(root / "train/part.parquet", photos, Scenes(torch.stack([it.regions for it in examples]), tags))
    replace(split.manifest, shards={"part.parquet": len(photos)}).write(root / "train")
    whole = Scenes(torch.stack([it.regions[:1] for it in examples]), [[] for _ in examples])
    write_shard(root / "text/part.parquet", [AnnotatedPhoto(it.id, "", it.captions) for it in examples], whole)
    spec = text_spec(split.manifest.extractor)
    replace(split.manifest, extractor=spec, shards={"part.parquet": len(photos)}).write(root / "text")
    return root


@pytest.fixture
def start(shapes, boxed, tmp_path):
    """Does all that a recipe does before its first step, with a store that has no keys yet."""
    store = KnowledgeStore.create(tmp_path / "words", empty=True)
    store.import_file(shapes.with_name("words.csv"))
    small = ["extractor=null", "model.layers=2", "model.min_word_count=1", "optim.batch_size=4", "scst.batch_size=4"]
    places = [f"data={boxed}", "val_split=null", f"knowledge={store.uri}", f"output={tmp_path / 'run'}"]
    return lambda name, *more: make_job(load_recipe(name, [*small, *places, *more]), print)


@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe_starts_with_an_empty_cache(hub, start, name):
    job = start(name)
    loss = job.objective(torch.device("cpu"))(next(job.train.shards())[:2], (0, 0))["loss"]
    assert loss.isfinite()
    if job.recipe.model.family == "nocrek":
        keys = job.knowledge.definitions
        assert keys.any(-1).all()
        assert len(keys.unique(dim=0)) == len(keys)
        assert len(job.model.network.word_table.weight.unique(dim=0)) == len(job.model.lexicon.words)


def test_fine_tuning_starts_with_an_empty_cache(hub, start, tmp_path):
    model = start("tiny", "model.min_word_count=60").model
    model.save(Location.parse(tmp_path / "model"))
    shutil.rmtree(tmp_path / "cache")
    assert len(start("finetune", f"start={tmp_path / 'model'}").model.lexicon.words) > len(model.lexicon.words)


def test_a_tokenizer_that_cannot_be_fetched_is_an_error_and_leaves_no_keys(hub, start, tmp_path):
    files = hub.commits[BERT, PINS[BERT].revision]
    tokenizer = files.pop("tokenizer.json")
    with pytest.raises(NocrekError, match=rf"{BERT}.*tokenizer\.json"):
        start("paper-small")
    files["tokenizer.json"] = tokenizer
    assert start("paper-small").knowledge.definitions.any(-1).all()


@pytest.mark.parametrize("kind", ["BertTokenizer", "SiglipTokenizer", "damaged"])
def test_a_folder_without_a_vocabulary_is_refused(tiny_checkpoints, tmp_path, kind):
    shutil.copy(tiny_checkpoints[1] / "config.json", tmp_path)
    if kind == "damaged":
        (tmp_path / "tokenizer.json").write_text("{}")
    else:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": kind}))
    with pytest.raises(NocrekError, match=r"can't load this checkpoint.*tokenizer"):
        load_pretrained("AutoTokenizer", str(tmp_path))


def test_after_fetch_a_recipe_starts_with_no_request(hub, start, cli, monkeypatch):
    status, output, _ = cli("fetch", "--recipe", "paper-small", "extractor=null")
    assert (status, BERT in output, MINILM in output) == (0, True, True)
    hub.requests.clear()
    monkeypatch.delattr("huggingface_hub.file_download.build_hf_headers")  # The first call in a process asks the Hub.
    assert start("paper-small").knowledge.definitions.any(-1).all()
    assert hub.requests == []


def test_after_fetch_a_model_captions_and_learns_offline(hub, tiny_model, shapes, cli, tmp_path, monkeypatch):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    settings = json.loads((model / "model.json").read_text())
    settings["extractor"]["checkpoint"] = SIGLIP
    (model / "model.json").write_text(json.dumps(settings))
    with socket.socket() as closed, monkeypatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        point_at(patch, f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setattr("time.sleep", lambda seconds: None)  # The client's pauses between its attempts.
        status, _, messages = cli("caption", shapes / "000.png", "--model", model)
    assert (status, SIGLIP in messages, "refused" in messages, "nocrek fetch" in messages) == (1, True, True, True)

    assert cli("fetch", "--model", model)[0] == 0
    hub.requests.clear()
    store = KnowledgeStore.create(tmp_path / "words", empty=True)
    store.add("blob", definition="a round thing", photos=[shapes / "001.png"])
    assert "blob" in Captioner(model, store).caption(shapes / "000.png", require=["blob"]).caption
    assert hub.requests == []


def test_another_name_stays_at_its_first_commit_and_may_have_the_old_format(hub, tiny_checkpoints, tmp_path, capfd):
    files = hub.publish("someone/bert", tiny_checkpoints[1])
    weights = load_file(files.pop("model.safetensors"))
    torch.save(weights, files.setdefault("pytorch_model.bin", tmp_path / "old.bin"))
    load_pretrained("AutoModel", "someone/bert")
    hub.publish("someone/bert", tiny_checkpoints[0], commit="b" * 40)
    hub.requests.clear()
    capfd.readouterr()
    assert torch.equal(load_pretrained("AutoModel", "someone/bert").pooler.dense.weight, weights["pooler.dense.weight"])
    assert (hub.requests, capfd.readouterr().err) == ([], "")
    with pytest.raises(NocrekError, match="nobody/bert: can't load this checkpoint: it is no folder"):
        load_pretrained("AutoModel", "nobody/bert")


def test_threads_load_one_at_a_time(tiny_checkpoints, monkeypatch):
    events = []

    def load(folder):
        events.append("start")
        time.sleep(0.05)
        events.append("end")

    monkeypatch.setattr("transformers.AutoModel.from_pretrained", load)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(load_pretrained, ["AutoModel"] * 2, [str(tiny_checkpoints[1])] * 2))
    assert events == ["start", "end"] * 2


def test_a_windows_path_has_a_name_and_a_parent(monkeypatch):
    monkeypatch.setattr("nocrek.common.storage.Path", PureWindowsPath)
    photo = Location("C:\\data") / "val/cat.jpg"
    assert (photo.name, photo.parent.path, photo.parent.parent.parent.path) == ("cat.jpg", "C:\\data\\val", "C:\\")
    key = Location("bucket/a\\b", on_s3=True)
    assert (key.name, key.parent.path) == ("a\\b", "bucket")


# Libraries choose by the system what they import, so only nocrek's own imports are refused.
WITHOUT_POSIX = """
import builtins, json, sys
sys.modules.update(deepspeed=None, ray=None)
usual = builtins.__import__
def refusing(name, globals=None, *rest, **more):
    if name in ("fcntl", "grp", "pwd", "resource", "termios") and globals["__name__"].startswith("nocrek"):
        raise ImportError(f"{globals['__name__']} imports {name}")
    return usual(name, globals, *rest, **more)
builtins.__import__ = refusing
from nocrek.cli.main import main
sys.exit(any(main(command) for command in json.loads(sys.argv[1])))
"""


@pytest.mark.slow
def test_captioning_and_knowledge_need_nothing_that_windows_lacks(tiny_model, shapes, tmp_path):
    store, photo = ["--knowledge", str(tmp_path / "words")], str(shapes / "000.png")
    commands = [
        ["knowledge", "init", "--empty", *store],
        ["knowledge", "add", "blob", "--definition", "a round thing", "--model", str(tiny_model), *store],
        ["caption", photo, "--require", "blob", "--model", str(tiny_model), *store],
    ]
    done = subprocess.run([sys.executable, "-c", WITHOUT_POSIX, json.dumps(commands)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "blob" in done.stdout.splitlines()[-1]
