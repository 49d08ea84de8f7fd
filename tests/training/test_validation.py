from nocrek.captioning.pipeline import Pipeline
from nocrek.common.hardware import pick_device
from nocrek.data import shards
from nocrek.evaluation.splits import caption_split


def test_each_rank_reads_only_the_shards_of_its_own_photos(job, monkeypatch):
    pipeline, read_shard, read = Pipeline(job.model, job.knowledge, pick_device("cpu")), shards.read_shard, []
    everything = [example.id for example in job.val.examples()]
    monkeypatch.setattr(shards, "read_shard", lambda *arguments: read.append(arguments) or read_shard(*arguments))
    for ranks in (3, 64):  # There are 40 photos, so some of 64 ranks get none.
        read.clear()
        parts = [caption_split(pipeline, job.val.part(rank, ranks), force=False)[1] for rank in range(ranks)]
        assert [key for part in parts for key in part] == everything
        assert max(map(len, parts)) - min(map(len, parts)) <= 1
        assert len(read) < len(job.val.manifest.shards) + min(ranks, len(everything))
