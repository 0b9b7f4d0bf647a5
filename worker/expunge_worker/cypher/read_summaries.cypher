// In: groups, ids. Out: the group, id, summary and element of each entity or saga with one of the ids in one of them.
CALL () { <<targets_by_id>> }
WITH n WHERE toStringOrNull(n.<<group>>) IN $groups
RETURN collect([toString(n.<<group>>), n.<<id>>, coalesce(toStringOrNull(n.<<summary>>), ''), elementId(n)])
