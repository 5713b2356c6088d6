"""Reads the example's log. The built-in parser `longeval` reads it too, with more checks."""

import json

from longeval_cli import Interaction, Rejection, Search


def parser(line: str) -> Search | Interaction | Rejection:
    try:
        row = json.loads(line)
    except ValueError as error:
        return Rejection("invalid-json", str(error))
    if "trackId" not in row:
        return Search(row["search_id"], row["date"], row["query"], row["serp"], row.get("uid"))
    search_id, _, doc_id = row["trackId"].rpartition("-")
    if search_id == "undefined":
        return Rejection("undefined-search-id", row["trackId"], kind="interactions")
    return Interaction(search_id, doc_id, row["date"], row.get("type"), user_id=row.get("uid"))
