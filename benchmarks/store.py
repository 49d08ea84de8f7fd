"""Measures the store's figures in docs/knowledge.md: its size, the time of an edit, and what kills lose."""

import argparse
import itertools
import multiprocessing
import random
import statistics
import tempfile
import time
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from PIL import Image
from pyarrow import fs

from nocrek import KnowledgeStore
from nocrek.common.storage import Location
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import Entry, digest
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.examples import stored_bytes
from nocrek.photos.files import photos_in

Row = tuple[str, str]
State = dict[str, tuple[str, tuple[str, ...]]]
"""Each name's definition and the digests of its photos."""


def megabytes(store: KnowledgeStore) -> str:
    place = Location.parse(store.uri)
    found = place.filesystem.get_file_info(fs.FileSelector(place.path, recursive=True))
    return f"{sum(info.size for info in found if info.is_file) / 1e6:.2f} MB"


def sizes(parent: str, photos: list[Path]) -> list[Row]:
    """Fill stores as `nocrek knowledge add` does, with the starter's keys."""
    from nocrek.captioning.pipeline import Pipeline
    from nocrek.vocabulary.service import KnowledgeService
    from nocrek.vocabulary.sync import VocabularySync

    pipeline = Pipeline.open(None, device="cpu")

    def filled(name: str, edits: list[Edit]) -> KnowledgeStore:
        store = KnowledgeStore.create(f"{parent}/{name}", empty=True)
        table = EntryTable(store.uri)
        service = KnowledgeService(table, VocabularySync(table, pipeline.model, pipeline.encoder, pipeline.device))
        for edit in edits:
            service.put(edit)
        return store

    at_once = filled("at-once", [Edit.of(Entry("Rex"), photos)])
    singly = filled("singly", [Edit.of(Entry("Rex"), [photo]) for photo in photos])
    words = filled("words", [Edit(Entry(f"word {n}", f"a thing with {n} legs")) for n in range(60)])
    words.prune(1)
    return [
        (f"{len(photos)} photos, added at once", megabytes(at_once)),
        (f"{len(photos)} photos, added one by one", megabytes(singly)),
        ("60 short entries, added one by one and pruned", megabytes(words)),
    ]


def edits(parent: str, count: int) -> list[Row]:
    """Every third edit adds a name. The two stores are timed in turns, so that both meet the same load."""

    def edit(store: KnowledgeStore, number: int) -> float:
        start = time.perf_counter()
        store.add(f"word {random.randrange(number) // 3 if number % 3 else number // 3}", definition=f"sense {number}")
        return time.perf_counter() - start

    stores = {done: KnowledgeStore.create(f"{parent}/edits-{done}", empty=True) for done in (30, count)}
    for done, store in stores.items():
        for number in range(done):
            edit(store, number)
    before = megabytes(stores[count])
    times = zip(*([edit(store, done + n) for done, store in stores.items()] for n in range(60)), strict=True)
    medians = [statistics.median(own) for own in times]
    stores[count].prune(1)
    return [
        *((f"An edit after {done:,} edits", f"{1000 * it:.0f} ms") for done, it in zip(stores, medians, strict=True)),
        (f"{count:,} edits, without keys", before),
        ("The same, pruned", megabytes(stores[count])),
    ]


def read_state(uri: str) -> State:
    """Read the latest entries. Every photo of every version that is left must be whole too."""
    latest = EntryTable(uri).latest()
    for version in range(latest.oldest, latest.version + 1):
        list(latest.at(version).with_photos())
    entries = latest.entries()
    assert len({entry.name for entry in entries}) == len(entries)
    return {entry.name: (entry.definition, entry.photos) for entry in entries}


def keep_changing(uri: str, state: State, seed: int, folder: Path, pipe: Connection) -> None:
    """Before each change, send its kind and the state that it will make. After it, send None."""
    store, dice = KnowledgeStore(uri), random.Random(seed)
    for number in itertools.count():
        action = dice.choice(["add", "add", "import", "prune", "remove" if state else "add"])
        names = [f"word {n}" for n in dice.sample(range(12), {"add": 1, "import": 4}.get(action, 0))]
        definition, gone = f"sense {seed}-{number}", dice.choice(list(state) or [""])
        for name in names:
            data = stored_bytes(Image.new("RGB", (64, 64), (20 * dice.randrange(12), 0, 0)))
            (folder / f"{name}.jpg").write_bytes(data)
            state[name] = definition, tuple(dict.fromkeys((*state.get(name, ("", ()))[1], digest(data))))
        rows = "".join(f"{name},{definition},{name}.jpg\n" for name in names)
        (folder / "rows.csv").write_text(f"name,definition,image\n{rows}")
        state = {name: own for name, own in state.items() if action != "remove" or name != gone}
        pipe.send((action, state))
        if action == "add":
            store.add(names[0], definition=definition, photos=[(folder / f"{names[0]}.jpg").read_bytes()])
        elif action == "import":
            store.import_file(folder / "rows.csv")
        elif action == "remove":
            store.remove(gone)
        else:
            store.prune(dice.randint(1, 4))
        pipe.send(None)


def kills(parent: str, count: int, folder: Path) -> list[Row]:
    """After each SIGKILL, the store must hold what was acknowledged, and all or nothing of the change under way."""
    store, context = KnowledgeStore.create(f"{parent}/kills", empty=True), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["nocrek.knowledge.store", "lance", "inflect", "boto3"])
    state: State = {}
    during, acknowledged, lost = Counter[str](), 0, 0
    for seed in range(count):
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=keep_changing, args=(store.uri, state, seed, folder, theirs))
        process.start()
        theirs.close()
        messages, start = [ours.recv(), ours.recv()], time.perf_counter()
        messages += [ours.recv(), ours.recv()]
        time.sleep(random.uniform(0, 3 * (time.perf_counter() - start)))
        assert process.is_alive()
        process.kill()
        process.join()
        messages += _rest(ours)
        allowed = [message[1] for message in messages if message][-2 if messages[-1] else -1 :]
        during[messages[-1][0] if messages[-1] else "no change"] += 1
        acknowledged += messages.count(None)
        lost += (state := read_state(store.uri)) not in allowed
    store.prune(1)
    return [
        (f"{count} kills came during", ", ".join(f"{action} {times}" for action, times in sorted(during.items()))),
        ("Kills that lost or spoilt anything", f"{lost}, with {acknowledged:,} changes acknowledged"),
        ("That store, pruned", megabytes(store)),
    ]


def _rest(pipe: Connection) -> list[Any]:
    messages = []
    try:
        while True:
            messages.append(pipe.recv())
    except EOFError:
        return messages


def main() -> None:
    from benchmarks.tables import hardware, table

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with at least 64 photos")
    parser.add_argument(
        "--under", metavar="s3://BUCKET/PREFIX", help="where the stores go (default: a temporary folder)"
    )
    parser.add_argument("--edits", type=int, default=3000)
    parser.add_argument("--kills", type=int, default=200)
    options = parser.parse_args()
    random.seed(0)
    print(hardware(), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        parent = options.under or folder
        table(["Kills", "Result"], kills(parent, options.kills, Path(folder)))
        table(["Edits", "Result"], edits(parent, options.edits))
        table(["Store", "Size"], sizes(parent, photos_in(options.photos)[:64]))


if __name__ == "__main__":
    main()
