"""`Engine`'s calls over HTTP. Each takes its signature and its result's type from the original."""
