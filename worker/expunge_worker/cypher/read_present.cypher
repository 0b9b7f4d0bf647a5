// In: groups, ids (of items of any kind), touched (ids of entities and sagas).
// Out: the group, id, summary and element of each item that has one of those ids in one of the groups.
CALL () {
  CALL () { <<nodes_by_id>> UNION ALL <<touched_by_id>> } RETURN n AS x, n.<<summary>> AS summary
  UNION ALL
  CALL () { <<rels_by_id>> } RETURN r AS x, null AS summary
}
WITH x, summary, toStringOrNull(x.<<group>>) AS name WHERE name IN $groups
RETURN collect([name, toString(x.<<id>>), coalesce(toStringOrNull(summary), ''), elementId(x)])
