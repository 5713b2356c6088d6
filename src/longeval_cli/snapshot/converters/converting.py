from longeval_cli.snapshot.converters.conversion import convert as convert
