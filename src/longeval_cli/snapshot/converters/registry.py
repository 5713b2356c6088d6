"""The targets of `convert`, by name."""

from collections.abc import Callable
from dataclasses import dataclass

from longeval_cli.snapshot.converters import (
    beir,
    ir_datasets_longeval,
    quepid,
    trec_topics,
    workbench,
)
from longeval_cli.snapshot.converters.base import Job


@dataclass(frozen=True)
class Target:
    write: Callable[[Job], None]
    needs_documents: bool = False
    needs_qrels: bool = False


TARGETS = {
    "ir-datasets-longeval": Target(ir_datasets_longeval.write, needs_documents=True),
    "beir": Target(beir.write, needs_documents=True),
    "quepid": Target(quepid.write, needs_qrels=True),
    "workbench": Target(workbench.write),
    "trec-topics": Target(trec_topics.write, needs_qrels=True),
}
