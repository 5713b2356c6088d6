"""Words that are left out of documents and queries."""

from pathlib import Path

from longeval_cli.support.files import lines_within, read_text

# Function words only. "us", "who" and "it" stay searchable, because they are also acronyms.
_ENGLISH = """
    a an the this that these those each every either neither some any all both such no other another
    i me my myself we our ours ourselves you your yours yourself yourselves he him his himself
    she her hers herself its itself they them their theirs themselves s
    what which whom whose when where why how whether
    am is are was were be been being have has had having do does did doing
    can cannot could may might must shall should will would
    about above across after against along among around as at before below between beyond by during
    for from in into of off on onto out over per since through throughout to toward towards under
    until up upon via with within without
    and or nor but if because although though while whereas unless so than then
    not also only very too just more most much many here there thus hence therefore however
"""
ENGLISH = frozenset(_ENGLISH.split())


def read_stopwords(path: Path) -> frozenset[str]:
    """The entries of a file, one a line. `#` starts a comment."""
    with read_text(path) as stream:
        lines = lines_within(stream, str(path))
        return frozenset(entry for line in lines if (entry := line.partition("#")[0].strip()))
