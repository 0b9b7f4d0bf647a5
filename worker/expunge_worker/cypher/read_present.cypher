// In: groups, ids. Out: the group and id of each item, of any kind, that has one of the ids in one of the groups.
CALL () {
  CALL () { <<nodes_by_id>> } RETURN n.<<group>> AS name, n.<<id>> AS id
  UNION ALL
  CALL () { <<rels_by_id>> } RETURN r.<<group>> AS name, r.<<id>> AS id
}
WITH name, id WHERE toStringOrNull(name) IN $groups
RETURN collect([toString(name), toString(id)])
