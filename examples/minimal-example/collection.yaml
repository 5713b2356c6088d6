name: minimal-example
logs: search-log.jsonl.gz
parser: parser.py
classifiers: classifiers.py
source: document_source.py
snapshots: [filter.yaml, filter-2.yaml, filter-3.yaml]
query_labels: [frequency]
documents:
  published_ratio: 0.1
  negative_ratio: 0  # every paper that was shown gets a label here, so that pool is empty
  seed: 42
