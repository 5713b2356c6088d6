name: longeval-sci-v2
logs: logs  # a folder that you supply: CORE's logs are not public
parser: longeval
classifiers: classifiers.py
source: source.yaml
snapshots: [filter-1.yaml, filter-2.yaml, filter-3.yaml]
documents:
  seed: 42
  drop_missing: true  # the filters remove works with short abstracts, judged or not
