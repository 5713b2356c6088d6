"""Finding the generator that `--topic-generator` names."""

from dataclasses import replace
from pathlib import Path

from longeval_cli import plugins
from longeval_cli.errors import InputError, PluginError
from longeval_cli.files import fingerprint, sha256
from longeval_cli.snapshot.topics.base import TopicGenerator
from longeval_cli.snapshot.topics.chat import chat_generator
from longeval_cli.snapshot.topics.extractive import extractive_generator


def load_topic_generator(path: Path | str | None = None) -> TopicGenerator:
    """The generator that a YAML file describes or a Python file defines, or the extractive one."""
    if path is None:
        return extractive_generator()
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    if path.suffix.lower() in (".yaml", ".yml"):
        return chat_generator(path)
    if path.suffix.lower() != ".py":
        raise InputError(f"{path} is no topic generator. Its name should end in .yaml or .py.")
    generator = plugins.load(path, "generator")
    if not isinstance(generator, TopicGenerator) or not callable(generator.write):
        raise PluginError(
            f"{path}: `generator` should be a TopicGenerator with a function, as in "
            '`generator = TopicGenerator("my-model", write)`. See docs/topics.md.'
        )
    return replace(generator, version=fingerprint(generator.version, sha256(path)))
