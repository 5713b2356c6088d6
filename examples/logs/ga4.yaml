# Google Analytics 4, exported from BigQuery. There is no search id, so a click belongs to its
# user's latest search that showed the item.
searches:
  where: {event_name: view_item_list}
  time: event_timestamp
  query: event_params[key=search_term].value.string_value
  user: user_pseudo_id
  ranking: items.item_id
clicks:
  where: {event_name: select_item}
  time: event_timestamp
  user: user_pseudo_id
  doc_id: items.item_id
