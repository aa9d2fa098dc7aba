"""The HTTP interface. Handlers parse, call the engine and format; none holds a rule."""
