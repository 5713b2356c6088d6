from longeval_cli.snapshot.converters.loaders import format_topic as format_topic
