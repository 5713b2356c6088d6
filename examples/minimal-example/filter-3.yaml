snapshot: snapshot-3
from: 2025-03-01
to: 2025-04-01
published_from: 2025-03-01
published_to: 2025-04-01
click_types: [works, get-pdf]

queries:
  require: {is-boolean: 0, has-doi: 0}
  min: {clicks: 30}
  exclude: {manual: remove}
sessions:
  exclude: {bot: bot}
interactions:
  exclude: {click-delay: late}
