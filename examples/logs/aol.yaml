# The layout of the AOL log: a row for each click, or one for a search without any. No rankings.
searches:
  search_id: [AnonID, QueryTime]
  time: QueryTime
  query: Query
  user: AnonID
clicks:
  search_id: [AnonID, QueryTime]
  time: QueryTime
  user: AnonID
  doc_id: ClickURL
  rank: ItemRank
