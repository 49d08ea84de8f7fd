"""A model goes to a mock of the Hub, and comes back by its id."""

import shutil

import pytest
from huggingface_hub import constants
from mock_hub import TOKEN, MockHub

from nocrek import NocrekError
from nocrek.models.bundle import Model
from nocrek.models.sharing import push


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with MockHub() as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.chdir(tmp_path)
        yield hub


@pytest.fixture
def released(request):
    return request.config.rootpath / "tests/released"


def test_a_pushed_model_loads_by_its_id_and_then_offline(hub, released, tmp_path, monkeypatch):
    run = shutil.copytree(released / "model-1", tmp_path / "run/model").parent
    (run / "model/notes.txt").write_text("Not for others.")
    first = push(run, "me/pets").rpartition("/")[2]
    files = hub.commits["me/pets", first]
    assert sorted(files) == ["README.md", "lexicon.json", "model.json", "weights.safetensors"]
    assert "--model me/pets" in files["README.md"].read_text()
    assert hub.visibility == {"me/pets": "private"}
    assert Model.load("me/pets").id == Model.load(run).id

    files["README.md"].write_text("Edited on the Hub.")
    second = push(released / "model-2", "me/pets").rpartition("/")[2]
    assert hub.commits["me/pets", second]["README.md"].read_text() == "Edited on the Hub."
    assert Model.load("hf://me/pets").id == Model.load(released / "model-2").id != Model.load(run).id
    assert Model.load(f"me/pets@{first}").id == Model.load(run).id
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Model.load("me/pets").id == Model.load(released / "model-2").id


def test_what_goes_wrong_is_named(hub, released, tmp_path, monkeypatch):
    with pytest.raises(NocrekError, match=r"me/absent: .*no folder, and the Hub does not give it"):
        Model.load("me/absent")
    (tmp_path / "runs").mkdir()
    hub.requests.clear()
    with pytest.raises(NocrekError, match="no model here"):
        Model.load("runs/mistyped")
    assert hub.requests == []
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(NocrekError, match="hf auth login"):
        push(released / "model-1", "me/pets")
