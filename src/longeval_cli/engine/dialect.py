"""From DuckDB's SQL to Spark's. SQLGlot does it, but for the list functions that it gets wrong."""

import sqlglot
from sqlglot import exp


def translate(sql: str, prefix: str = "") -> str:
    """`prefix` goes before the name of each table."""
    tree = sqlglot.parse_one(sql, "duckdb")
    local = {each.alias for each in tree.find_all(exp.CTE)}
    for node in reversed(list(tree.walk())):  # inner ones first
        if isinstance(node, exp.Select):
            _number_elements(node)
            _number_rows(node)
        elif isinstance(node, exp.Table) and node.name and node.name not in local:
            node.replace(exp.table_(prefix + node.name, alias=node.alias_or_name))
        elif (mended := _mended(node)) is not None:
            node.replace(mended)
    return tree.sql("spark", unsupported_level=sqlglot.ErrorLevel.RAISE)


def _mended(node: exp.Expr) -> exp.Expr | None:
    if _is_call(node, "list_position"):
        return _call("nullif", _call("array_position", *node.expressions), exp.convert(0))
    if isinstance(node, exp.Bracket):
        return _call("try_element_at", node.this, exp.cast(node.expressions[0], "int"))
    if isinstance(node, exp.ArrayAgg) and isinstance(order := node.this, exp.Order):
        if any(key.args.get("desc") for key in order.expressions):
            raise sqlglot.UnsupportedError(f"Only ascending lists are translated: {node}")
        keys = [key.this for key in order.expressions]
        fields = [part for n, key in enumerate(keys) for part in (exp.convert(f"key{n}"), key)]
        rows = _call("collect_list", _call("named_struct", *fields, exp.convert("it"), order.this))
        return exp.Dot.build([_call("sort_array", rows), exp.to_identifier("it")])
    if isinstance(node, exp.Unnest) and node.args.get("offset"):
        raise sqlglot.UnsupportedError(f"Spark would count from 0: {node}")
    if isinstance(node, exp.Lambda) and len(node.expressions) > 1:
        raise sqlglot.UnsupportedError(f"Spark would count from 0: {node}")
    return None


def _number_elements(select: exp.Select) -> None:
    """DuckDB zips `unnest(list)` with `generate_subscripts(list, 1)`. Spark has one generator."""
    own = [n for column in select.expressions for n in column.walk() if n.parent_select is select]
    places = [node for node in own if _is_call(node, "generate_subscripts")]
    if not places:
        return
    for node in places:
        node.replace(exp.paren(exp.column("_place") + 1))
    for node in own:
        if isinstance(node, exp.Explode):
            node.replace(exp.column("_element"))
    names = exp.TableAlias(this="_list", columns=["_place", "_element"])
    generator = _call("posexplode", places[0].expressions[0])
    select.append("laterals", exp.Lateral(this=generator, view=True, alias=names))


def _number_rows(select: exp.Select) -> None:
    """`row_number() OVER () AS name` asks for any unique number, so one task need not see all rows.

    Each partition is sorted first, so that one which is lost gets the same numbers again.
    """
    for column in select.expressions:
        if column.unalias().sql().upper() == "ROW_NUMBER() OVER ()":
            column.pop()
            rows = exp.select("*", "xxhash64(*) AS _order").from_(select.subquery())
            ordered = rows.sort_by("_order").subquery()
            select.args.clear()
            number = _call("monotonically_increasing_id").as_(column.alias)
            select.select(number, "* EXCEPT (_order)", copy=False).from_(ordered, copy=False)
            return


def _is_call(node: exp.Expr, name: str) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() == name


def _call(name: str, *arguments: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=list(arguments))
