# Metarank's ranking and interaction events.
searches:
  where: {event: ranking}
  search_id: id
  time: timestamp
  query: fields[name=query].value
  user: user
  session: session
  ranking: items.id
clicks:
  where: {event: interaction}
  search_id: ranking
  time: timestamp
  user: user
  doc_id: item
  type: type
