// In: ids, owners (as for find_edges), protected (labels). Out: nodes, each with its time of creation and whether it
// is protected.
CALL () { <<targets_by_id>> }
WITH DISTINCT n WHERE any(owner IN $owners[n.<<id>>] WHERE n.<<group>> CONTAINS owner) AND <<our_node>>
RETURN collect([<<node>>, CASE WHEN $dated THEN n.<<created_at>> END,
  any(label IN labels(n) WHERE label IN $protected)])
