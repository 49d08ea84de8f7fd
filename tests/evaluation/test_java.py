import pytest

from nocrek import NocrekError
from nocrek.evaluation.java import java_version, require_spice_java
from nocrek.evaluation.scores import Truth, score_captions


@pytest.fixture
def put_java(tmp_path, monkeypatch):
    """Puts a `java` that prints these lines alone on the PATH."""

    def put(*lines, status=0):
        (tmp_path / "java").write_text(
            "".join(["#!/bin/sh\n", *(f"echo '{it}' >&2\n" for it in lines), f"exit {status}"])
        )
        (tmp_path / "java").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("pycocoevalcap.spice.spice.Spice", lambda: pytest.fail("SPICE would download CoreNLP"))
    java_version.cache_clear()
    yield put
    java_version.cache_clear()


@pytest.mark.parametrize(("text", "major"), [("1.8.0_402", 8), ("11.0.22", 11), ("14", 14)])
def test_spice_takes_java_8_to_14(put_java, text, major):
    put_java("Picked up JAVA_TOOL_OPTIONS: -Xmx17g", f'openjdk version "{text}" 2024-01-16')
    require_spice_java()
    assert java_version() == major


@pytest.mark.parametrize(
    ("line", "status", "found"),
    [
        ('java version "1.7.0_80"', 0, "Java 7"),
        ('openjdk version "15-ea"', 0, "Java 15"),
        ("Unable to locate a Java Runtime.", 1, "no Java"),
    ],
)
def test_another_java_is_refused_before_any_download(put_java, line, status, found):
    put_java(line, status=status)
    with pytest.raises(NocrekError, match=f"8 to 14, and the PATH has {found}.*openjdk=11"):
        score_captions({"1": Truth(["a cat"])}, {"1": "a cat"}, {}, spice=True)


def test_a_table_checks_java_before_it_reads_anything(put_java, cli):
    assert "the PATH has no Java" in cli("table", "scores", "--data", "nowhere", "--spice")[2]
