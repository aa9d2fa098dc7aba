"""What agents share: a group's keyed state, and the results of their tools."""
