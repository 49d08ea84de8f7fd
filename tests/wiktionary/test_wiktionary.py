import bz2
import gzip
import json
import lzma
import threading
import time
import tracemalloc
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nocrek import KnowledgeStore, NocrekError
from nocrek.common.storage import Location
from nocrek.knowledge.entry import Entry
from nocrek.wiktionary.kaikki import read_dump
from nocrek.wiktionary.rest import Wiktionary
from nocrek.wiktionary.senses import Sense, decent


def line(word, *senses):
    return json.dumps({"word": word, "pos": "noun", "lang_code": "en", "senses": senses}).encode() + b"\n"


@pytest.fixture
def site(shared):
    """Replays Wiktionary's reply for "bread". Each item of `script` spoils one request first."""
    bread = (shared / "vocabulary/wiktionary_rest_bread.json").read_bytes()

    class Replay(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((unquote(self.path), self.headers["User-Agent"], time.monotonic()))
            step = server.script.pop(0) if server.script else None
            if step == "hang":
                return time.sleep(0.6)
            found = self.path == "/api/rest_v1/page/definition/bread"
            self.send_response(step if isinstance(step, int) else 200 if found or step else 404)
            if step == 429:
                self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(b"<html>" if step == "html" else bread)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Replay) as server:
        server.seen, server.script, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def where(tmp_path, tiny_model):
    KnowledgeStore.create(tmp_path / "store", empty=True)
    return ["--knowledge", tmp_path / "store", "--model", tiny_model]


def test_the_client_waits_out_429_and_time_outs(site):
    site.script += [429, "hang"]
    senses = decent(Wiktionary(site.url, timeout=0.3).senses("Bread"))
    assert senses[0].text == "A foodstuff made by baking dough made from cereals."
    assert not any("<" in sense.text or "coat" in sense.text for sense in senses)
    (_, agent, first), (*_, second), _ = site.seen
    assert second - first >= 1
    assert agent.startswith("nocrek/")


def test_the_users_contact_is_sent_as_one_line_of_text(site, cli, monkeypatch):
    command = ["knowledge", "wiktionary", "ox", "--api", site.url, "--dry-run"]
    site.script += [403]
    assert "give no --contact" in cli(*command)[2]
    monkeypatch.setenv("NOCREK_CONTACT", "me@example.org")
    cli(*command)
    assert " (me@example.org) " in site.seen[-1][1]
    cli(*command, "--contact", "User:Zoë)\r\nHost: x")
    assert " (User:Zo%C3%AB%29 Host: x) " in site.seen[-1][1]


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_dump_is_unpacked_by_its_content_and_damage_is_named(tmp_path, pack):
    packed = pack(b"".join(line("ox", {"glosses": [f"Animal {number}."]}) for number in range(300)))
    (tmp_path / "dump").write_bytes(packed)
    assert len(read_dump(Location.parse(tmp_path / "dump"), ["ox"])["ox"]) == 300
    for damaged in (packed[:-40], packed[:12] + b"\xff" * 60 + packed[72:]):
        (tmp_path / "dump").write_bytes(damaged)
        with pytest.raises(NocrekError, match="dump"):
            read_dump(Location.parse(tmp_path / "dump"), ["ox"])


@pytest.mark.parametrize(("script", "cause"), [(["hang"] * 5, "timed out"), ([503] * 5, "503"), (["html"], "not Wik")])
@pytest.mark.slow
def test_a_failing_site_saves_nothing(site, cli, where, script, cause):
    site.script += [None, *script]
    status, _, messages = cli("knowledge", "wiktionary", "bread", "ox", "--api", site.url, "--timeout", 0.2, *where)
    assert (status, cause in messages, KnowledgeStore(where[1]).version) == (1, True, 1)


def test_a_missing_page_is_reported_and_the_rest_keep_their_attribution(site, cli, where):
    status, output, messages = cli("knowledge", "wiktionary", "bread", "a/b c?", "--api", site.url, *where)
    assert (status, "a/b c?: Wiktionary has no such noun" in messages) == (1, True)
    assert site.seen[-1][0].endswith("/definition/a/b_c?")
    (entry,) = KnowledgeStore(where[1]).entries()
    assert entry.definition.startswith("A foodstuff")
    assert entry.definition in output
    assert "CC BY-SA" in entry.attribution
    assert entry.attribution.endswith("/wiki/bread")


@pytest.mark.slow
def test_the_visible_sense_is_picked_and_another_can_be_chosen(shared, cli, where, tmp_path, monkeypatch):
    (tmp_path / "names.txt").write_bytes("microwave\r\n\r\nMouse\r\nbat\r\n".encode("utf-16"))
    dump = shared / "vocabulary/wiktionary_nouns.jsonl"
    command = ["knowledge", "wiktionary", "--names", tmp_path / "names.txt", "--dump", dump, *where]
    listing = cli(*command, "--dry-run")[1]
    assert "*  2. microwave oven" in listing
    assert KnowledgeStore(where[1]).version == 1
    answers = iter(["", "99", "2"])
    monkeypatch.setattr("builtins.input", lambda prompt: next(answers))
    assert cli(*command, "--sense", "mouse=4", "--choose")[0] == 0
    bat, microwave, mouse = KnowledgeStore(where[1]).entries()
    assert (microwave.definition, mouse.definition[:15]) == ("microwave oven", "An input device")
    assert f" 2. {bat.definition}" in listing or f") {bat.definition}" in listing.split(" 2. ")[-1]
    assert "only" in cli(*command, "--sense", "mouse=40")[2]


def test_real_kaikki_lines_give_nouns_with_plurals(shared):
    found = read_dump(Location.parse(shared / "vocabulary/wiktionary_kaikki_sample.jsonl"), ["falcon", "bring", "wain"])
    assert (found["falcon"][0].text[:21], found["falcon"][0].plural) == ("Any bird of the genus", "falcons")
    assert (found["bring"], found["wain"][0].labels[0]) == ([], "archaic")


def test_offensive_senses_are_skipped(tmp_path):
    senses = [
        {"glosses": ["By its tag."], "tags": ["offensive"]},
        {"glosses": ["(US, ethnic slur) By its label."]},
        {"raw_glosses": ["(vulgar) A parent.", "By its parent."]},
        {"glosses": ["A derogatory term for someone."]},
        {"glosses": ["A thin biscuit."]},
    ]
    (tmp_path / "dump").write_bytes(line("cracker", *senses))
    found = read_dump(Location.parse(tmp_path / "dump"), ["cracker"])["cracker"]
    assert [sense.text for sense in decent(found)] == ["A thin biscuit."]
    assert Sense.parse("cracker", "A poor person.", hidden_label=True).offensive


def test_a_packed_dump_is_streamed_and_a_cut_one_refused(tmp_path):
    packed = gzip.compress(
        line("filler", {"glosses": ["x" * 5000]}) * 8000 + line("ox", {"glosses": ["An animal."]}), 1
    )
    (tmp_path / "dump.gz").write_bytes(packed)
    tracemalloc.start()
    found = read_dump(Location.parse(tmp_path / "dump.gz"), ["ox"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found["ox"][0].text, peak < 8 << 20) == ("An animal.", True)
    for content, cause in [(packed[:5000], "cut short"), (line("a") + line("b")[:20], "line 2"), (b"name\n", "line 1")]:
        (tmp_path / "dump.gz").write_bytes(content)
        with pytest.raises(NocrekError, match=cause):
            read_dump(Location.parse(tmp_path / "dump.gz"), ["ox"])


@given(st.text() | st.text("() ,aof\n").map("Plural of {}".format))
def test_any_gloss_makes_a_valid_entry(gloss):
    for sense in decent([Sense.parse("ox", gloss)]):
        assert Entry.checked("ox", sense.text, attribution=sense.attribution).definition
