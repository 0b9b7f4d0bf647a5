"""Jobs, a writing host and faults all at once, judged by a model of its own. `docs/chaos.md` gives the method."""
