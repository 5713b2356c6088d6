"""Finding the log files, and choosing who reads each: Spark line by line, or one task whole."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pyspark.sql import SparkSession

from longeval_cli.logs.logfiles import find_files
from longeval_cli.support.errors import InputError

_PACKED = (".gz", ".tgz", ".zst", ".tar")
_LARGEST_WHOLE = 2**31 - 2**20  # Spark holds such a file in one Java array
# Spark passes over names that start with _ or . and takes some characters for a pattern.
_MISREAD_BY_SPARK = re.compile(r"/[_.][^/]*$|\._COPYING_$|[][{}*?\\:%]")


@dataclass
class LogFiles:
    split: list[str] = field(default_factory=list)  # lines that any task can parse
    streamed: list[str] = field(default_factory=list)  # paths that every executor can open
    fetched: list[str] = field(default_factory=list)  # remote files that Spark reads whole


def find_logs(spark: SparkSession, paths: Iterable[Path | str], *, stateless: bool) -> LogFiles:
    """A path is a local file or folder, or else anything that Spark can list."""
    local, remote = [], {}
    for path in map(str, paths):
        if Path(path).exists():
            local.append(path)
            continue
        reader = spark.read.format("binaryFile").option("recursiveFileLookup", "true")
        listed = reader.load(path).select("path", "length").collect()
        if not listed:
            raise InputError(f"{path} holds no files.")
        for uri, length in listed:
            if uri.startswith("file:"):
                local.append(uri.removeprefix("file:"))
            else:
                remote[uri] = length
    files = LogFiles()
    for name in (str(file.absolute()) for file in find_files(local)):
        if stateless and not name.lower().endswith(_PACKED) and not _MISREAD_BY_SPARK.search(name):
            files.split.append(f"file://{name}")
        else:
            files.streamed.append(name)
    for uri, length in sorted(remote.items()):
        literal = re.sub(r"[][{}*?\\]", r"\\\g<0>", uri)
        if stateless and not PurePosixPath(uri.removesuffix(".gz")).name.lower().endswith(_PACKED):
            files.split.append(literal)
        elif length <= _LARGEST_WHOLE:
            files.fetched.append(literal)
        else:
            raise InputError(
                f"{uri} must be read by one task, since it is an archive or the parser is not "
                "stateless, and Spark hands over no file above 2 GB. Split it, or mount its folder."
            )
    return files
