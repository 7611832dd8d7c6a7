"""The shapes of query that applications and frameworks send to pgvector.

In each, $1 is the vector to search for, and further parameters are the values of its filters.
"""

from collections import namedtuple

# What an answer must share with the one that no vector index gives.
SAME_COUNT = "a top-k"
SAME_ROWS = "exact, in any order"
SAME_ORDER = "exact, in order"

Shape = namedtuple("Shape", "promise sql values is_empty")

DISTANCE = "(embedding <=> $1)"
NEAREST = f"ORDER BY {DISTANCE} LIMIT 10"


def top_k(sql, *values, is_empty=False):
    return Shape(SAME_COUNT, sql, values, is_empty)


def exact_order(sql, *values):
    return Shape(SAME_ORDER, sql, values, is_empty=False)


def exact_rows(sql, *values):
    return Shape(SAME_ROWS, sql, values, is_empty=False)


def top_10_where(condition, *values, columns="id", is_empty=False):
    sql = f"SELECT {columns} FROM chunks c WHERE {condition} {NEAREST}"
    return top_k(sql, *values, is_empty=is_empty)


def scored_top_10_where(condition, *values, columns="id", is_empty=False):
    """Selects the distance, and orders by its alias."""
    sql = f"SELECT {columns}, {DISTANCE} AS d FROM chunks WHERE {condition} ORDER BY d LIMIT 10"
    return top_k(sql, *values, is_empty=is_empty)


UNFILTERED = {
    "bare_top_10": top_k(f"SELECT id FROM chunks {NEAREST}"),
    "distance_in_output": top_k(
        f"SELECT id, body, meta, {DISTANCE} AS d FROM chunks ORDER BY d LIMIT 10"
    ),
    "similarity_in_output": top_k(f"SELECT *, 1 - {DISTANCE} AS score FROM chunks {NEAREST}"),
    "function_in_output": top_k(
        f"SELECT id, embedding, cosine_distance(embedding, $1) FROM chunks {NEAREST}"
    ),
    "ties_broken_by_id": top_k(f"SELECT id FROM chunks ORDER BY {DISTANCE}, id LIMIT 10"),
    "deep_offset": top_k(f"SELECT id, {DISTANCE} AS d FROM chunks ORDER BY d OFFSET 200 LIMIT 20"),
    "all_partitions": top_k(f"SELECT id, {DISTANCE} AS d FROM archive ORDER BY d LIMIT 10"),
    "some_partitions": top_k(f"SELECT id FROM archive WHERE month >= $2 {NEAREST}", 2),
}

VECTORS_FROM_ELSEWHERE = {
    "vector_from_subquery": top_k(
        "SELECT id FROM chunks WHERE id <> $2 "
        "ORDER BY embedding <=> (SELECT embedding FROM chunks WHERE id = $2) LIMIT 10",
        7,
    ),
    "vector_from_joined_row": exact_order(
        "SELECT c.id FROM chunks c, chunks example WHERE example.id = $2 "
        "ORDER BY c.embedding <=> example.embedding LIMIT 10",
        7,
    ),
    "vector_from_cte": top_k(
        "WITH question AS (SELECT $1 AS v) "
        "SELECT id FROM chunks, question ORDER BY embedding <=> question.v LIMIT 10"
    ),
    "lateral_over_values": top_k(
        "SELECT found.* FROM (VALUES (0, $1), (1, $1)) question (number, v), LATERAL ("
        "SELECT id, body, embedding <=> v AS d FROM chunks WHERE collection = $2 "
        "ORDER BY embedding <=> v LIMIT 10) found ORDER BY number, d",
        3,
    ),
    "lateral_over_table": top_k(
        "SELECT q.id AS question, found.id FROM questions q, LATERAL ("
        "SELECT id FROM chunks c ORDER BY c.embedding <=> q.embedding LIMIT 5) found"
    ),
}

BY_SIMILARITY = f"SELECT id, 1 - {DISTANCE} AS score FROM chunks"
ABOVE_SIMILARITY = f"{BY_SIMILARITY} WHERE 1 - {DISTANCE} > $2 ORDER BY score DESC LIMIT 4"


def best_of_each_document(rows):
    return (
        f"SELECT * FROM (SELECT DISTINCT ON (document) {rows} ORDER BY document, d) best "
        "ORDER BY d LIMIT 10"
    )


OTHER_ORDERS = {
    "similarity_descending": exact_order(f"{BY_SIMILARITY} ORDER BY score DESC LIMIT 10"),
    "similarity_descending_above_half": exact_order(ABOVE_SIMILARITY, 0.5),
    "similarity_descending_above_zero": exact_order(ABOVE_SIMILARITY, 0),
    "rescaled_score_in_cte": exact_order(
        f"WITH scored AS (SELECT id, (2 - {DISTANCE}) / 2 AS score FROM chunks) "
        "SELECT * FROM scored WHERE score >= $2 ORDER BY score DESC LIMIT 10",
        0,
    ),
    "shifted_distance": exact_order(
        f"SELECT *, 1 + {DISTANCE} AS d FROM chunks WHERE 1 + {DISTANCE} < $2 ORDER BY d LIMIT 10",
        2,
    ),
    "limit_outside_subquery": exact_order(
        f"SELECT * FROM (SELECT id, {DISTANCE} AS d FROM chunks ORDER BY d) sorted "
        "ORDER BY d LIMIT 10"
    ),
    "limit_over_window": exact_rows(
        f"SELECT id, row_number() OVER (ORDER BY {DISTANCE}) FROM chunks LIMIT 20"
    ),
    "best_chunk_by_distinct_on": exact_order(
        best_of_each_document(f"id, {DISTANCE} AS d FROM chunks")
    ),
    "best_chunk_within_radius": exact_order(
        best_of_each_document(f"id, {DISTANCE} AS d FROM chunks WHERE {DISTANCE} < $2"), 0.5
    ),
    "best_chunk_by_group": exact_order(
        f"SELECT document, min({DISTANCE}) AS d FROM chunks GROUP BY document ORDER BY d LIMIT 10"
    ),
    "best_chunk_of_top_100": top_k(
        best_of_each_document(
            f"* FROM (SELECT id, document, {DISTANCE} AS d FROM chunks ORDER BY d LIMIT 100) near"
        )
    ),
}

ROUNDED = f"round({DISTANCE}::numeric, 8) <= $2"
PAIRS_IN_TENANT = (
    "SELECT count(*) FROM chunks a JOIN chunks b "
    "ON a.tenant = b.tenant AND a.embedding <=> b.embedding < $2 WHERE a.id < $3"
)

THRESHOLDS = {
    "wide_threshold": scored_top_10_where(f"{DISTANCE} < $2", 1, columns="*"),
    "empty_threshold": scored_top_10_where(f"{DISTANCE} < $2", 0.05, columns="*", is_empty=True),
    "wide_rounded_threshold": top_10_where(ROUNDED, 1),
    "empty_rounded_threshold": top_10_where(ROUNDED, 0.05, is_empty=True),
    "page_after_key": top_k(
        f"SELECT id, {DISTANCE} AS d FROM chunks WHERE ({DISTANCE}, id) > ($2, $3) "
        "ORDER BY d, id LIMIT 20",
        *(0.5, 0),
    ),
    "near_duplicates": exact_rows(
        "SELECT a.id, b.id AS duplicate FROM chunks a JOIN chunks b "
        "ON a.id < b.id AND a.embedding <=> b.embedding < $2 WHERE a.id < $3",
        *(0.15, 2),
    ),
    "questions_without_duplicate": exact_rows(
        "SELECT id FROM questions q "
        "WHERE NOT EXISTS (SELECT FROM chunks c WHERE c.embedding <=> q.embedding < $2)",
        0.05,
    ),
    "wide_radius_in_one_tenant": exact_rows(
        f"SELECT id FROM chunks WHERE tenant = $2 AND 1 - {DISTANCE} > $3", 5, -0.1
    ),
    "wide_radius_in_equijoin": exact_rows(PAIRS_IN_TENANT, 1.1, 10),
    "tight_radius_in_equijoin": exact_rows(PAIRS_IN_TENANT, 0.1, 30),
    "wide_radius_in_exists": exact_rows(
        "SELECT count(*) FROM chunks a WHERE a.id < $3 AND EXISTS "
        "(SELECT FROM chunks b WHERE a.embedding <=> b.embedding < $2 AND b.id <> a.id)",
        *(1, 60),
    ),
}

FUNCTIONS = {
    "sql_function": top_k("SELECT * FROM similar_chunks($1, $2, 10)", 0.3),
    "plpgsql_without_pattern": top_k("SELECT * FROM matching_chunks($1, 10)"),
    "plpgsql_with_pattern": top_k("SELECT * FROM matching_chunks($1, 10, $2)", '{"user": "user7"}'),
    "limit_outside_plpgsql": exact_order("SELECT * FROM matching_chunks($1) LIMIT 10"),
}

COLUMN_FILTERS = {
    "all_but_one_row": scored_top_10_where("id <> $2 AND embedding IS NOT NULL", 7, columns="*"),
    "not_deleted": top_10_where("deleted_at IS NULL"),
    "one_tenant": top_10_where("tenant = $2", 7),
    "hidden_tenant_without_rows": top_10_where("tenant = (SELECT $2::int)", 999, is_empty=True),
    "optional_tenant": top_10_where("((SELECT $2::int) IS NULL OR tenant = (SELECT $2::int))", 7),
    "tenant_or_topic": top_10_where("tenant = $2 OR topic = $3", 7, 39),
    "distant_topics": top_10_where("topic BETWEEN $2 AND $3", 30, 31),
    "overlapping_tags": top_10_where("tags && $2", "{tag1,tag2}"),
    "matching_words": top_10_where("words @@ $2::tsquery", "term7 | term8"),
}

PATH_MATCH = "jsonb_path_match(meta, '$.{} == $wanted', $2)"

JSON_FILTERS = {
    "path_match_of_user": scored_top_10_where(PATH_MATCH.format("user"), '{"wanted": "user7"}'),
    "path_match_of_source": scored_top_10_where(
        PATH_MATCH.format("source"), '{"wanted": "file77"}'
    ),
    "path_match_of_nothing": scored_top_10_where(
        PATH_MATCH.format("user"), '{"wanted": "nobody"}', is_empty=True
    ),
    "field_of_user": scored_top_10_where("meta->>'user' = $2", "user7"),
    "field_of_nothing": scored_top_10_where("meta->>'user' = $2", "nobody", is_empty=True),
    "field_in_list": scored_top_10_where(
        "meta->>'source' IN ($2, $3, $4)", "file77", "file178", "file279"
    ),
    "field_as_float": scored_top_10_where("(meta->>'year')::float >= $2", 2024),
    "field_as_numeric": scored_top_10_where("(meta->>'year')::numeric >= $2", 2024),
    "containment": top_10_where("meta @> $2", '{"user": "user7"}'),
    "jsonpath_and_threshold": scored_top_10_where(
        f"{DISTANCE} < $2 AND meta @@ $3::jsonpath", 1, '$.user == "user7"'
    ),
}

GRANTED = "SELECT document FROM grants WHERE reader = $2"
WITH_DOCUMENTS = "FROM chunks c JOIN documents ON documents.id = c.document"
WITH_FILES = (
    "SELECT c.id FROM chunks c LEFT JOIN files ON files.id = c.document "
    "WHERE format = $2 AND state = $3 "
    "ORDER BY embedding <=> (SELECT embedding FROM questions WHERE id = 1) LIMIT 10"
)

JOINS = {
    "joined_collection": top_k(
        f"SELECT c.*, {DISTANCE} AS d FROM chunks c JOIN collections k ON k.id = c.collection "
        "WHERE c.collection = $2 ORDER BY d LIMIT 10",
        3,
    ),
    "many_grants_by_join": top_k(
        f"SELECT id FROM chunks JOIN grants USING (document) WHERE reader = $2 {NEAREST}", 1
    ),
    "some_grants_by_exists": top_10_where(
        "EXISTS (SELECT FROM grants g WHERE g.document = c.document AND reader = $2)", 2
    ),
    "some_grants_by_array": top_10_where(f"document = ANY (ARRAY({GRANTED}))", 2),
    "few_grants_by_in": top_10_where(f"document IN ({GRANTED})", 3),
    "no_grants_by_in": top_10_where(f"document IN ({GRANTED})", 4, is_empty=True),
    "public_or_granted": top_k(
        f"SELECT c.id {WITH_DOCUMENTS} WHERE is_public OR documents.id IN ({GRANTED}) {NEAREST}", 3
    ),
    "starred_documents_of_owners": top_k(
        f"SELECT c.id {WITH_DOCUMENTS} WHERE owner < $2 AND is_starred "
        f"ORDER BY {DISTANCE}, c.id LIMIT 100",
        10,
    ),
    "live_chunks_of_owners": top_k(
        f"SELECT c.id {WITH_DOCUMENTS} WHERE owner = ANY ($2) AND deleted_at IS NULL "
        f"ORDER BY {DISTANCE}, c.id LIMIT 100",
        "{1,2,3,4,5,6,7,8,9,10}",
    ),
    "radius_outside_joined_top_10": top_k(
        f"WITH near AS (SELECT c.id, {DISTANCE} AS d {WITH_DOCUMENTS} WHERE owner < $2 "
        "ORDER BY d LIMIT 10) SELECT * FROM near WHERE d <= $3",
        *(10, 0.7),
    ),
    "overestimated_join": top_k(WITH_FILES, "scan", "done"),
    "overestimated_empty_join": top_k(WITH_FILES, "text", "pending", is_empty=True),
}


def fused_with_words(rank, order):
    """Reciprocal rank fusion of the 20 nearest chunks and the 20 that match a word best."""
    return (
        f"WITH by_meaning AS (SELECT id, {rank} OVER (ORDER BY {DISTANCE}) AS place FROM chunks "
        f"ORDER BY {order} LIMIT 20), "
        "by_words AS (SELECT id, row_number() OVER (ORDER BY ts_rank(words, $2::tsquery), id) "
        "AS place FROM chunks WHERE words @@ $2::tsquery ORDER BY place LIMIT 20) "
        "SELECT id FROM by_meaning m FULL JOIN by_words w USING (id) "
        "ORDER BY coalesce(1.0 / (60 + m.place), 0) + coalesce(1.0 / (60 + w.place), 0) DESC, id "
        "LIMIT 10"
    )


HYBRID = {
    "fusion_ordered_by_distance": top_k(fused_with_words("rank()", DISTANCE), "term7"),
    "fusion_ordered_by_rank": exact_order(fused_with_words("row_number()", "place"), "term7"),
}

SHAPES = {
    **UNFILTERED,
    **VECTORS_FROM_ELSEWHERE,
    **OTHER_ORDERS,
    **THRESHOLDS,
    **FUNCTIONS,
    **COLUMN_FILTERS,
    **JSON_FILTERS,
    **JOINS,
    **HYBRID,
}
