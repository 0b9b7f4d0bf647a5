// In: groups. Out: for each that is not empty, its id, its number of items, and how many have no time of creation.
CALL () {
  CALL () { <<nodes_by_group>> } WITH DISTINCT n WHERE <<our_node>>
  RETURN n.<<group>> AS name, n.<<created_at>> AS at
  UNION ALL
  CALL () { <<facts_by_group>> } WITH r WHERE <<our_rel>> RETURN r.<<group>> AS name, r.<<created_at>> AS at
  UNION ALL
  CALL () { <<links_by_group>> } WITH r WHERE <<our_rel>> RETURN r.<<group>> AS name, r.<<created_at>> AS at
}
WITH name, count(*) AS size, count(CASE WHEN NOT at IS :: ZONED DATETIME NOT NULL THEN 1 END) AS undated
RETURN collect([name, size, undated])
