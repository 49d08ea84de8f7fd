"""The Java on the PATH, which runs Stanford's tokenizer, METEOR and SPICE."""

import re
import shutil
import subprocess
from functools import cache

from nocrek.errors import NocrekError

_SPICE_VERSIONS = range(8, 15)  # Java 15 dropped the JavaScript engine that SPICE writes its results with.


@cache
def java_version() -> int | None:
    """Return Java's major version, or None if there is no Java that runs."""
    if not (program := shutil.which("java")):
        return None
    # macOS has a `java` that only offers to install one. Java 8 calls itself "1.8.0".
    done = subprocess.run([program, "-version"], capture_output=True)
    found = re.search(rb'version "(?:1\.)?(\d+)', done.stderr + done.stdout)
    return int(found[1]) if found and not done.returncode else None


def require_spice_java() -> None:
    if (version := java_version()) not in _SPICE_VERSIONS:
        found = f"Java {version}" if version else "no Java"
        raise NocrekError(
            f"SPICE runs only on Java 8 to 14, and the PATH has {found}. Install Java 11, for example with "
            "`conda install -c conda-forge openjdk=11` or from adoptium.net, and put its `bin` first on the PATH"
        )
