"""Finding the parser that `--parser` names."""

from pathlib import Path

from longeval_cli.logs.formats.longeval import LongEvalParser
from longeval_cli.logs.formats.mapping.parser import MappingParser
from longeval_cli.logs.formats.mapping.sql import SqlParser
from longeval_cli.logs.formats.ubi import UbiParser
from longeval_cli.logs.formats.yandex import YandexParser
from longeval_cli.logs.parser import BaseLogParser, FunctionParser
from longeval_cli.support import plugins
from longeval_cli.support.errors import PluginError, one_of

PARSERS: dict[str, type[BaseLogParser]] = {
    "longeval": LongEvalParser,
    "ubi": UbiParser,
    "yandex": YandexParser,
}


def load_parser(name: str | Path) -> BaseLogParser:
    """A built-in parser by name, a mapping or SQL file's, or the `parser` of a Python file."""
    if name in PARSERS:
        return PARSERS[str(name)]()
    path = Path(name)
    if not path.suffix and not path.is_file():
        raise PluginError(f"{name} is neither a file nor a parser. {one_of(str(name), PARSERS)}")
    if path.suffix.lower() in (".yaml", ".yml"):
        return MappingParser(path)
    if path.suffix.lower() == ".sql":
        return SqlParser(path)
    parser = plugins.load(path, "parser")
    if isinstance(parser, type):
        with plugins.guard():
            parser = parser() if issubclass(parser, BaseLogParser) else None
    if isinstance(parser, BaseLogParser) and type(parser).parse is not BaseLogParser.parse:
        return parser
    if callable(parser):
        return FunctionParser(parser)
    raise PluginError(
        f"{path}: `parser` should be a function of one line, or a BaseLogParser with a `parse` "
        "method. See docs/plugins.md."
    )
