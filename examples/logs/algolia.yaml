# Algolia: the search responses that you logged, and Insights events.
searches:
  search_id: queryID
  time: timestamp
  query: query
  user: userToken
  ranking: hits.objectID
clicks:
  search_id: queryID
  time: timestamp
  user: userToken
  doc_id: objectIDs  # one event may name several
  type: eventType
