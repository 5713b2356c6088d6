-- A web server's access log in the combined format. /search?q=... is a search, and
-- /item/ID?pos=... is a click if a search page referred to it. The address stands in for the user.
WITH hits AS (
    SELECT split_part(line, ' ', 1) AS address,
        strptime(regexp_extract(line, '\[(.*?)\]', 1), '%d/%b/%Y:%H:%M:%S %z') AS time,
        regexp_extract(line, '"GET (\S+)', 1) AS url,
        split_part(line, '"', 4) AS referrer
    FROM log),
pages AS (
    SELECT *, url LIKE '/search?%' AS is_search, url_decode(replace(
        regexp_extract(if(is_search, url, referrer), '/search\?(?:.*&)?q=([^&]*)', 1), '+', ' ')) AS words
    FROM hits)
SELECT concat_ws(' ', address, time::DATE, md5(words)) AS search_id, time, address AS user,
    if(is_search, words, NULL) AS query,
    nullif(regexp_extract(url, '^/item/([^/?]+)', 1), '') AS doc_id,
    regexp_extract(url, '[?&]pos=(\d+)', 1) AS rank
FROM pages
WHERE words <> '' AND (is_search OR url LIKE '/item/%')
