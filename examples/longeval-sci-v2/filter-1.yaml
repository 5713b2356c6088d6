snapshot: snapshot-1
from: 2025-03-01
to: 2025-06-01
period: P3M
published_from: 2025-03-01
published_to: 2025-06-01
click_types: [works]

queries:
  require: {is-structured: 0, is-boolean: 0, has-doi: 0}
  min: {clicks: 31}
  exclude: {manual: remove}
interactions:
  exclude: {click-delay: late}
documents:
  exclude: {abstract-length: short}
