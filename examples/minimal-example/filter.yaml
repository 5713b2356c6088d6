snapshot: snapshot-1
from: 2025-01-01            # searches in [from, to), in UTC
to: 2025-02-01
published_from: 2025-01-01  # new papers to sample from; later ones are not released
published_to: 2025-02-01
click_types: [works, get-pdf]

queries:
  require: {is-boolean: 0, has-doi: 0}
  min: {clicks: 30}
  exclude: {manual: remove}
sessions:
  exclude: {bot: bot}
interactions:
  exclude: {click-delay: late}
