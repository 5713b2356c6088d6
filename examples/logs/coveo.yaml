# Coveo's SIGIR eCom 2021 search file. It has no query text, so the vector stands in for it.
searches:
  search_id: [session_id_hash, server_timestamp_epoch_ms]
  time: server_timestamp_epoch_ms
  query: query_vector
  session: session_id_hash
  ranking: product_skus_hash
  clicked: clicked_skus_hash
