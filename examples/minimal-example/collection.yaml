name: minimal-example
logs: search-log.jsonl.gz
parser: parser.py
classifiers: classifiers.py
source: document_source.py
snapshots: [filter.yaml, filter-2.yaml, filter-3.yaml]
documents:
  seed: 42
