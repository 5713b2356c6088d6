# Diginetica (CIKM Cup 2016): a file of queries and one of clicks, whose times are only relative.
# Rows without a search string are category pages, and are skipped.
searches:
  search_id: queryId
  time: eventdate
  query: searchstring.tokens
  user: userId
  session: sessionId
  ranking: items
clicks:
  search_id: queryId
  doc_id: itemId
