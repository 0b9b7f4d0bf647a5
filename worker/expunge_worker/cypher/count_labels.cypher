// Out: the census (see fragments.toml).
<<census>>
RETURN census
