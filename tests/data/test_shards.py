"""Damage to a shard, and new weights under an old name, never pass unnoticed."""

import shutil
from contextlib import suppress

import pytest
import safetensors.torch
import torch

from nocrek import NocrekError
from nocrek.common.hub import weights_digest
from nocrek.common.storage import Location
from nocrek.data.captions.photo import AnnotatedPhoto
from nocrek.data.parquet import is_whole, read_captions
from nocrek.data.shards import read_shard, write_shard
from nocrek.vision.extractors import open_extractor, spec_of
from nocrek.vision.regions import Scenes
from nocrek.vision.spec import ExtractorSpec


def contents(shard):
    return [{**vars(example), "regions": example.regions.tolist()} for example in read_shard(shard, 2)]


def test_no_flipped_byte_changes_what_a_shard_gives(tmp_path):
    shard, generator = Location.parse(tmp_path / "shard.parquet"), torch.Generator().manual_seed(0)
    photos = [AnnotatedPhoto("1", "a.jpg", ["an ox", "a red ox"], ["ox"]), AnnotatedPhoto("2", "b.jpg", ["a yak"])]
    write_shard(shard, photos, Scenes(torch.rand(2, 3, 8, generator=generator), [["cow"], []]))
    data, expected, noticed = shard.read(), contents(shard), 0
    for place, bit in list(enumerate(torch.randint(8, (len(data),), generator=generator).tolist()))[::7]:
        (tmp_path / "shard.parquet").write_bytes(data[:place] + bytes([data[place] ^ 1 << bit]) + data[place + 1 :])
        with suppress(NocrekError):
            assert read_captions(shard) == [photo.captions for photo in photos]
        try:
            assert contents(shard) == expected
        except NocrekError as error:
            noticed += "shard.parquet: damaged shard" in str(error) and not is_whole(shard, 2)
    assert noticed > (len(data) - 50) // 7  # All but the words that announce the checksum.


def test_a_checkpoint_is_known_by_its_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "encoder").mkdir()
    (folder / "config.json").write_text('{"model_type": "siglip"}')
    safetensors.torch.save_file({"weight": torch.zeros(4)}, folder / "model.safetensors")
    old = spec_of(str(folder), 0)
    assert weights_digest(str(shutil.copytree(folder, tmp_path / "copy"))) == old.weights == old.present_weights()
    open_extractor(old, torch.device("cpu"))

    safetensors.torch.save_file({"weight": torch.ones(4)}, folder / "model.safetensors")
    new = spec_of(str(folder), 0)
    assert old.present_weights() == new.weights != old.weights
    with pytest.raises(NocrekError, match="other weights"):
        old.require(new, "val")
    with pytest.raises(NocrekError, match="other weights"):
        open_extractor(old, torch.device("cpu"))
    ExtractorSpec.named(str(folder)).require(new, "val")  # The first release recorded no digest.
    assert ExtractorSpec().present_weights() == ""
