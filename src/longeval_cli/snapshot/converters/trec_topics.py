"""The classic TREC topics file, with the qrels beside it."""

from longeval_cli.files import write_text
from longeval_cli.snapshot.converters.base import Job
from longeval_cli.snapshot.topics.base import one_line
from longeval_cli.snapshot.topics.records import Topic

# The format has no escapes: its parsers would read `&lt;` as the word "lt".
_NO_TAGS = str.maketrans("<>", "\u2039\u203a")


def write(job: Job) -> None:
    topics = job.snapshot.topics
    with write_text(job.folder / "topics.txt") as stream:
        stream.writelines(map(format_topic, topics.values()))
    with write_text(job.folder / "qrels.txt") as stream:
        for query_id, grades in job.snapshot.qrels.items():
            stream.writelines(f"{query_id} 0 {doc} {grade}\n" for doc, grade in grades.items())


def format_topic(topic: Topic) -> str:
    title = _plain(topic.title)
    label = "Topic: " if title.startswith("Topic:") else ""  # parsers drop one such label
    return (
        f"<top>\n<num> Number: {_plain(topic.query_id)}\n<title> {label}{title}\n\n"
        f"<desc> Description:\n{_plain(topic.description)}\n\n"
        f"<narr> Narrative:\n{_plain(topic.narrative)}\n\n</top>\n\n"
    )


def _plain(text: str) -> str:
    return one_line(text).translate(_NO_TAGS)
