import copy
import gc
import os
import shutil
import uuid
from contextlib import ExitStack, nullcontext
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from benchmarks.minio_server import Minio

STARTUP = Path(__file__).with_name("startup")
# No test may reach a real account, a cloud's metadata address or someone's cluster.
for name in [name for name in os.environ if name.startswith(("AWS_", "MLFLOW_", "WANDB_")) or name == "RAY_ADDRESS"]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="nocrek-test",
    AWS_SECRET_ACCESS_KEY="nocrek-test-secret",
    AWS_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
)
os.environ.update(RAY_ENABLE_AUTO_CONNECT="0")  # A stray call would start a Ray that is not private.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
# Importing is most of what the tests' many processes do; see startup/sitecustomize.py.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(STARTUP)]))
os.environ.update(RAY_worker_niceness="0")  # At Ray's 15, the other process of tests would starve its workers.
os.environ.update(OPENBLAS_NUM_THREADS="1")  # Its threads spin in every process that imports NumPy.
gc.set_threshold(100_000)
settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
LONGEST = ("test_resuming.py", "test_autoscaling.py", "test_serving.py", "test_page.py")
_ray = ExitStack()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the tests that are marked slow")


def shares_ray(item):
    return item is not None and "private_ray" in item.fixturenames


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(config, items):
    """Put the tests that share a Ray together, and the slow files first, so that xdist's workers end together."""
    slow = {item.path for item in items if item.get_closest_marker("slow") and not shares_ray(item)}
    items.sort(key=lambda item: (not shares_ray(item), item.path.name not in LONGEST, item.path not in slow))
    for item in items:
        item.add_marker(
            pytest.mark.xdist_group("ray" if shares_ray(item) else f"{item.path.parent.name}.{item.path.stem}")
        )
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    if not shares_ray(nextitem):
        _ray.close()


@pytest.fixture(autouse=True)
def only_slow_tests_start_ray(request, monkeypatch):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("a test that starts Ray must be marked slow"))


@pytest.fixture(autouse=True)
def scores_use_java_only_on_request(request, monkeypatch):
    """METEOR takes ten seconds to start."""
    if "java" not in request.fixturenames:
        monkeypatch.setattr("nocrek.evaluation.scores.java_works", lambda: False)


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    return folder if folder.is_dir() else missing("the data in ../shared/data")


@pytest.fixture(scope="session")
def java():
    from nocrek.evaluation.tokenizer import java_works

    return java_works() or missing("Java")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    program = shutil.which("minio") or missing("MinIO (minio-server from conda-forge)")
    server = Minio(program, tmp_path_factory.mktemp("minio"))
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture(scope="module")
def browser():
    from browsing import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture
def bucket(minio, monkeypatch):
    """The address of a new bucket on a real S3 server."""
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.url)
    name = f"test-{uuid.uuid4().hex[:12]}"
    boto3.client("s3", endpoint_url=minio.url).create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture(scope="module")
def private_ray():
    """One Ray for the commands that tests run in this process, where each would start its own. Files share it."""
    from nocrek.cluster.runtime import ray_session

    _ray.enter_context(ray_session(cpus=max(2, torch.get_num_threads())))


@pytest.fixture
def process_group(monkeypatch, tmp_path_factory):
    """Makes this process the only rank of torch's group."""
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "GLOO_SOCKET_IFNAME": "lo"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    monkeypatch.setattr("deepspeed.utils.groups._WORLD_GROUP", None)  # It would keep an earlier test's.
    torch.distributed.init_process_group(
        "gloo", f"file://{tmp_path_factory.mktemp('ranks')}/file", rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()


@pytest.fixture
def training_in_process(process_group, monkeypatch):
    """Has `train` run its one worker in this process, with DeepSpeed. That saves a minute of starting processes."""
    from nocrek.cluster.layout import Layout
    from nocrek.data.parquet import read_table
    from nocrek.training.run import feed, launch, worker

    def run_workers(job, layout, say, storage, dry_run=False):
        (worker.estimate_job if dry_run else worker.train_job)(copy.deepcopy(job), lambda text: not say(text))

    for module in ("run", "sweeps"):
        monkeypatch.setattr(
            f"nocrek.training.{module}.launch.training_session", lambda *_: nullcontext(Layout(False, 1))
        )
    monkeypatch.setattr(launch, "message_channel", nullcontext)
    monkeypatch.setattr(launch, "run_workers", run_workers)
    monkeypatch.setattr(feed, "stream", lambda pieces, _: (read_table(*piece[:2]).take(piece[2]) for piece in pieces))


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and returns its status, output and messages."""
    from nocrek.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def tiny_checkpoints(tmp_path_factory):
    """Folders of a random SigLIP and a random BERT, in the real formats."""
    from transformers import BertConfig, BertModel, BertTokenizer, SiglipConfig, SiglipModel

    torch.manual_seed(0)
    letters = "abcdefghijklmnopqrstuvwxyz0123456789"
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})
    size = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    siglip = SiglipConfig(
        text_config={**size, "vocab_size": len(pieces), "bos_token_id": 2, "eos_token_id": 3},
        vision_config={**size, "image_size": 48, "patch_size": 8},
    )
    folders = tmp_path_factory.mktemp("siglip"), tmp_path_factory.mktemp("bert")
    models = SiglipModel(siglip), BertModel(BertConfig(**size, vocab_size=len(pieces)))
    for folder, model in zip(folders, models, strict=True):
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return folders


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    from nocrek.cli.demo.shapes import draw_shapes, write_vocabulary

    folder = tmp_path_factory.mktemp("drawn") / "shapes"
    draw_shapes(folder, ("train", "val"))
    write_vocabulary(folder.with_name("words.csv"))
    return folder


@pytest.fixture(scope="session")
def shards(shapes, tiny_checkpoints, tmp_path_factory):
    """The shapes, prepared in this process: 32 train photos without a star, and 40 val photos."""
    from nocrek.cli.main import main
    from nocrek.data import extraction

    def extract(jobs, images, spec, already_done):
        writer = extraction.ShardWriter(images, spec, torch.get_num_threads(), "fp32")
        for job in jobs:
            writer.write(job)

    output = tmp_path_factory.mktemp("shards")
    arguments = [
        shapes,
        "--output",
        output,
        "--held-out",
        "star",
        "--shard-size",
        7,
        "--extractor",
        tiny_checkpoints[0],
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(extraction, "extract", extract)
        assert main(["prepare", *map(str, arguments)]) == 0
    return output


@pytest.fixture(scope="session")
def tiny_settings(shapes, shards, tiny_checkpoints, tmp_path_factory):
    """key=value arguments for a run that takes seconds and has no dropout."""
    from nocrek import KnowledgeStore

    store = tmp_path_factory.mktemp("words")
    KnowledgeStore.create(store, empty=True).import_file(shapes.with_name("words.csv"))
    return [
        f"data={shards}",
        f"knowledge={store}",
        f"extractor={tiny_checkpoints[0]}",
        f"model.checkpoint={tiny_checkpoints[1]}",
        "model.dropout=0",
        "model.feature_dropout=0",
        "device=cpu",
    ]


@pytest.fixture
def job(tiny_settings, tmp_path):
    from nocrek.training.job import make_job
    from nocrek.training.recipe import load_recipe

    return make_job(load_recipe("tiny", [*tiny_settings, f"output={tmp_path / 'run'}"]), print)


@pytest.fixture(scope="session")
def tiny_model(tiny_settings, tmp_path_factory):
    """The folder of an untrained model that captions in milliseconds."""
    from nocrek.training.job import make_job
    from nocrek.training.recipe import load_recipe

    folder = tmp_path_factory.mktemp("model")
    job = make_job(load_recipe("tiny", [*tiny_settings, f"output={folder}", "decoding.max_words=6"]), print)
    job.model.save(job.output)
    return folder
