"""Captions as the COCO scorer tokenizes them: by Stanford's tokenizer, or by rules that imitate it."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pycocoevalcap.tokenizer import ptbtokenizer

from nocrek.errors import NocrekError
from nocrek.evaluation.java import java_version

_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_PLAIN_QUOTES = str.maketrans("‘’“”–—", "''\"\"  ")
_TOKEN = re.compile(
    r"""(?:[a-z]\.){2,}                  # u.s.
      | \b(?:st|mr|mrs|dr|etc|jr|inc)\.
      | \d+(?:[.,:]\d+)+                 # 3.5, 10:30
      | \bcan(?=not\b) | \w+(?=n't\b) | n't\b
      | '(?:s|re|ve|ll|d|m)\b
      | \b[od]'\w+
      | \w+(?:[-/&]\w+|\.[a-z]\w*)*
      | [^\w\s"]""",
    re.VERBOSE,
)


def java_works() -> bool:
    return java_version() is not None


def tokenize(captions: Sequence[str], java: bool) -> list[str]:
    """Return each caption in lower case, without punctuation, and with a space between its tokens."""
    # One line break inside a caption would shift all later captions onto the wrong photos.
    lines = [" ".join("".join(c if c.isprintable() else " " for c in text).split()) for text in captions]
    tokens = _stanford(lines) if java else map(_imitate, lines)
    return [" ".join(word for word in line if word not in ptbtokenizer.PUNCTUATIONS) for line in tokens]


def _imitate(line: str) -> list[str]:
    return [_BRACKETS.get(word, word) for word in _TOKEN.findall(line.lower().translate(_PLAIN_QUOTES))]


def _stanford(lines: Sequence[str]) -> list[list[str]]:
    # pycocoevalcap's wrapper writes into site-packages, which may be read-only, so its jar is run directly.
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    command = ["java", "-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    done = subprocess.run(command, input="\n".join([*lines, "end\n"]).encode(), capture_output=True)
    output = done.stdout.decode().rstrip().split("\n")[:-1]
    if done.returncode or len(output) != len(lines):
        raise NocrekError(f"Stanford's tokenizer failed: {done.stderr.decode(errors='replace').strip()[:200]}")
    return [line.split() for line in output]
