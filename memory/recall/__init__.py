"""Everything searchable: how it is indexed, and how it is ranked for a query."""
