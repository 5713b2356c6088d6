from longeval_cli.snapshot.converters.conversion import TARGETS as TARGETS
