// In: groups, ids (of items of any kind), touched (ids of entities and sagas).
// Out: the group, id and summary of each item that has one of those ids in one of the groups.
CALL () {
  CALL () { <<nodes_by_id>> UNION ALL <<touched_by_id>> }
  RETURN n.<<group>> AS name, n.<<id>> AS id, n.<<summary>> AS summary
  UNION ALL
  CALL () { <<rels_by_id>> } RETURN r.<<group>> AS name, r.<<id>> AS id, null AS summary
}
WITH name, id, summary WHERE toStringOrNull(name) IN $groups
RETURN collect([toString(name), toString(id), coalesce(toStringOrNull(summary), '')])
