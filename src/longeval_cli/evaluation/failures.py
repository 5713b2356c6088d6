"""The evaluator's failures. Their exit statuses are trec_eval's, for scripts that test them."""

from longeval_cli.support.errors import InputError


class ParameterError(InputError):
    """A measure's parameters, or a setting, cannot be used."""

    exit_code = 2


class FormatError(InputError):
    """A run or qrels cannot be read, or is malformed."""

    exit_code = 2


class ScoringError(InputError):
    """A document repeats, or a measure cannot be computed with these judgments or coefficients."""

    exit_code = 4


class NoCommonTopicError(ScoringError):
    """The run and the qrels share no topic."""


class NoTopicError(InputError):
    """The one topic that was asked for cannot be scored."""

    exit_code = 7


class ZScoreFileError(InputError):
    """The file of means and deviations cannot be read, or is malformed."""

    exit_code = 255
