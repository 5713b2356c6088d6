"""The ir_metadata header of a run: YAML in comments, which says how the run was made."""

import yaml

from longeval_cli import __version__
from longeval_cli.indexing.analysis import Analysis, library_versions
from longeval_cli.support.files import Json, fingerprint


def header(tag: str, collection: str, method: Json) -> str:
    """It names no time, machine or path, so that equal runs stay equal."""
    content = {
        "schema-version": "0.1",
        "tag": tag,
        "platform": {"software": {"retrieval toolkit": [f"longeval-cli=={__version__}"]}},
        "method": {"automatic": True, **method},
        "data": {"test collection": {"name": collection}},
    }
    lines = yaml.safe_dump(content, sort_keys=False).splitlines()
    return "".join(f"# {line}\n" for line in ["ir_metadata.start", *lines, "ir_metadata.end"])


def describe_analysis(analysis: Analysis) -> Json:
    settings, versions = analysis.settings(), library_versions()
    stemmer, stopwords = settings["stemmer"], settings["stopwords"]
    return {
        "tokenizer": f"longeval-cli, Unicode {versions['unicode']}",
        "stemmer": stemmer if stemmer == "none" else f"{stemmer}, PyStemmer {versions['stemmer']}",
        "stopwords": f"{len(stopwords)} words, digest {fingerprint(stopwords)[:12]}",
        "fields": settings["fields"],
    }
