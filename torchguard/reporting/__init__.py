"""Events: the record, its sinks and its rendering."""
