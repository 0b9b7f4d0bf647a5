// In: nodes (elements), lost (elements of relationships), protected (labels).
// Out: the unprotected entities among them that are left with no fact and no mention.
UNWIND $nodes AS element
MATCH (n) WHERE elementId(n) = element
WITH n WHERE n:<<entity>> AND <<our_node>> AND none(label IN labels(n) WHERE label IN $protected)
  AND NOT EXISTS { MATCH (n)-[r:<<fact>>|<<mentions>>]-() WHERE NOT elementId(r) IN $lost }
RETURN collect(<<node>>)
