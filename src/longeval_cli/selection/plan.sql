-- The steps of the plan, from the linked log (see logs/links.py) to the sessions that are counted.
-- plan.py runs them, gives each $parameter its value, and fills in each {fragment}.
--
-- A step reads the results of earlier ones by their names. A row's `passed` is how many of the
-- funnel's tests it gets through, or $all if it fails none: {joins} and {fails} bring in the tests
-- so far. A join names its larger side first, so that rankings stream past the rest and are never
-- held. Distinct users are counted by two GROUP BYs, which can spill.

-- step: aliases
-- Browsers count as one user where their interactions tell that they share one.
SELECT d.user_id, min(i.user_id) AS known_as
FROM dated d JOIN interactions i USING (search_id)
WHERE i.user_id <> '' AND i.user_id <> d.user_id GROUP BY d.user_id;

-- step: visits
-- The gate counts `person`, and all without an id as one. The cap counts `searcher`, if known.
SELECT pages.*, {person} AS person,
    CASE WHEN user_id <> '' THEN coalesce(known_as, user_id)
        WHEN session_id <> '' THEN chr(9) || session_id END AS searcher
FROM pages LEFT JOIN aliases USING (user_id);

-- step: typed
-- A query with one spelling keeps it: if the query passes the gate, enough users typed that.
SELECT query, spelling, person, min(time) AS time FROM visits
SEMI JOIN (SELECT query FROM spelled GROUP BY query HAVING count(*) > 1) v USING (query)
GROUP BY query, spelling, person;

-- step: popular
-- Most others have a spelling that enough users share, and are spared a look from Python.
SELECT query, text FROM (
    SELECT query, spelling AS text, count(*) AS users, min(time) AS time
    FROM typed GROUP BY query, spelling HAVING count(*) >= $min_users) t
QUALIFY row_number() OVER (PARTITION BY query ORDER BY users DESC, time, text) = 1;

-- step: undecided
SELECT * FROM typed ANTI JOIN popular USING (query);

-- step: texts
-- The rest take the first of their `people.forms` that enough users share, or that all do.
WITH typists AS (
    SELECT query, level, text, person, min(time) AS time
    FROM undecided JOIN forms USING (spelling) GROUP BY query, level, text, person),
votes AS (
    SELECT query, level, text, count(*) AS users, min(time) AS time,
        count(*) OVER (PARTITION BY query, level) AS rivals
    FROM typists GROUP BY query, level, text),
elected AS (
    SELECT query, text FROM votes WHERE users >= $min_users OR rivals = 1
    QUALIFY row_number() OVER (
        PARTITION BY query ORDER BY level, users DESC, time, text) = 1)
SELECT query, query_id, coalesce(text, any_spelling) AS text
FROM queries
LEFT JOIN (SELECT * FROM popular UNION ALL SELECT * FROM elected) e USING (query);

-- step: screened
SELECT visits.*, CASE {fails} ELSE $all END AS passed FROM visits {joins};

-- step: repeaters
SELECT query, searcher, max(first_rank) > min(first_rank) AS paged FROM screened
WHERE passed = $all AND searcher IS NOT NULL GROUP BY query, searcher HAVING count(*) > $cap;

-- step: repeats
-- The searches that follow a searcher's first `$cap` of a query.
SELECT search_id AS subject FROM (
    SELECT search_id, sum(CASE WHEN goes_on THEN 0 ELSE 1 END) OVER (
        PARTITION BY query, searcher ORDER BY time, first_rank, search_id
        ROWS UNBOUNDED PRECEDING) AS nth
    FROM (SELECT search_id, query, searcher, time, first_rank, {goes_on} AS goes_on
          FROM screened SEMI JOIN repeaters USING (query, searcher) WHERE passed = $all))
WHERE nth > $cap;

-- step: screened_actions
SELECT query, search_id, doc_id, type, dwell, {place} AS place, {person} AS person,
    CASE {fails} ELSE $all END AS passed,
    $any_type OR list_contains($click_types, type) AS is_click
FROM (SELECT *, {interaction_id} AS interaction_id FROM actions) a
LEFT JOIN aliases USING (user_id) {joins};

-- step: clicked
-- A result that was clicked twice is clicked once, and stays while either click does.
SELECT query, person, search_id, place, max(passed) AS passed,
    count(*) FILTER (WHERE passed = $all) AS times
FROM screened_actions WHERE is_click AND place > 0 GROUP BY query, person, search_id, place;

-- step: asked
SELECT query, passed, sum(searches)::BIGINT AS searches, count(*) AS users FROM (
    SELECT query, passed, count(*) AS searches FROM screened GROUP BY query, passed, person)
GROUP BY query, passed;

-- step: left_out
SELECT query, count(*) FILTER (WHERE NOT is_click) AS not_a_click_type,
    count(*) FILTER (WHERE is_click) AS document_not_shown
FROM screened_actions WHERE passed >= $search_tests AND NOT (is_click AND place > 0)
GROUP BY query;

-- step: totals
-- Each query within the dates, with what remains of it after the tests of searches and clicks.
SELECT query, query_id, text, furthest, coalesce(searches, 0) AS searches, users,
    coalesce(clicks, 0) AS clicks, coalesce(clicks_with_repeats, 0) AS clicks_with_repeats,
    coalesce(clickers, 0) AS clickers
FROM texts
JOIN (SELECT query, max(passed) AS furthest FROM asked GROUP BY query) f USING (query)
LEFT JOIN (SELECT * FROM asked WHERE passed = $all) a USING (query)
LEFT JOIN (
    SELECT query, count(*) AS clickers, sum(results)::BIGINT AS clicks,
        sum(times)::BIGINT AS clicks_with_repeats
    FROM (SELECT query, count(*) AS results, sum(times) AS times FROM clicked
          WHERE passed = $all GROUP BY query, person)
    GROUP BY query) c USING (query);

-- step: gated
SELECT totals.*, CASE WHEN furthest < $all THEN furthest {fails}
    WHEN users < $min_users THEN $tests ELSE $all END AS passed
FROM totals {joins};

-- step: losses
-- How many queries, searches and clicks go no further than each test.
SELECT passed, count(*) AS queries, sum(searches)::BIGINT AS searches,
    sum(clicks)::BIGINT AS clicks FROM gated GROUP BY passed
UNION ALL SELECT passed, 0, sum(searches)::BIGINT, 0 FROM asked
    WHERE passed < $all GROUP BY passed
UNION ALL SELECT passed, 0, 0, count(*) FROM clicked WHERE passed < $all GROUP BY passed;

-- step: passing
SELECT query_id, text AS query, searches, users, clickers, clicks, clicks_with_repeats,
    coalesce(not_a_click_type, 0) AS not_a_click_type,
    coalesce(document_not_shown, 0) AS document_not_shown
FROM gated LEFT JOIN left_out USING (query) WHERE passed = $all;

-- step: passing_spellings
SELECT DISTINCT query_id, spelling FROM typed JOIN gated USING (query) WHERE passed = $all;

-- step: chosen
-- From here on, only the selected queries count, and a result's `query` is a row of those.
SELECT query, number FROM queries JOIN selected USING (query_id);

-- step: click_bits
-- A list for each search could not spill, so the first places are bits.
SELECT search_id, bit_or(1::BIGINT << (place - 1)::INT) AS bits FROM clicked
WHERE passed = $all AND place <= {bits} GROUP BY search_id;

-- step: sessions
-- Spark takes quadratic time to hand Python a run of null lists, so `places` is never null.
SELECT number AS query, search_id, time, session_id, person, first_rank, ranking,
    coalesce(bits, 0) AS bits, coalesce(places, []) AS places
FROM screened JOIN chosen USING (query) LEFT JOIN click_bits USING (search_id)
LEFT JOIN (SELECT search_id, list(place) AS places FROM clicked
           WHERE passed = $all AND place > {bits} GROUP BY search_id) c USING (search_id)
WHERE passed = $all AND array_length(ranking) > 0;

-- step: by_query
SELECT * EXCLUDE (session_id) FROM sessions ORDER BY query;

-- step: by_time
-- The log's session ids give way to 1, 2, 3, ... in order of appearance.
WITH starts AS (
    SELECT session_id, time, search_id FROM sessions WHERE session_id <> ''
    QUALIFY row_number() OVER (PARTITION BY session_id ORDER BY time, search_id) = 1)
SELECT query, search_id, time, session, first_rank, ranking, bits, places FROM sessions
LEFT JOIN (SELECT session_id, row_number() OVER (ORDER BY time, search_id) AS session
           FROM starts) s USING (session_id)
ORDER BY time, search_id;

-- step: visitors
-- What each person did with a result that they clicked, however often they came back.
-- With the gate off, searches without a user need not pass for one person's.
SELECT number AS query, doc_id, person,
    count(DISTINCT CASE WHEN is_click THEN search_id END) AS clicks,
    max(CASE WHEN list_contains($strong_types, type) THEN 1 ELSE 0 END) AS acted,
    max(CASE WHEN dwell >= $dwell THEN 1 WHEN dwell IS NOT NULL THEN 0 END) AS stayed
FROM (SELECT query, doc_id, search_id, is_click, type, dwell,
          CASE WHEN person = '' AND $min_users = 1 THEN search_id ELSE person END AS person
      FROM screened_actions WHERE passed = $all AND place > 0) a
JOIN chosen USING (query) GROUP BY number, doc_id, person HAVING bool_or(is_click);

-- step: clicked_pairs
SELECT * FROM (
    SELECT query, doc_id, sum(clicks)::INT AS clicks, count(*) AS visitors,
        sum(acted)::INT AS acted, count(stayed) AS timed, sum(stayed)::INT AS stayed
    FROM visitors GROUP BY query, doc_id) p
JOIN (SELECT query, count(DISTINCT CASE WHEN acted = 1 THEN person END) AS acted_on_query,
          count(DISTINCT CASE WHEN stayed = 1 THEN person END) AS stayed_on_query
      FROM visitors GROUP BY query) q USING (query)
ORDER BY query, doc_id;

-- step: volume
-- Of a log without rankings, which has no sessions.
SELECT number AS query, floor(time / {day})::INT AS day, count(*) AS sessions,
    coalesce(sum(clicks), 0)::INT AS clicks
FROM screened JOIN chosen USING (query)
LEFT JOIN (SELECT search_id, count(*) AS clicks FROM clicked WHERE passed = $all
           GROUP BY search_id) c USING (search_id)
WHERE passed = $all GROUP BY 1, 2 ORDER BY 1, 2;
