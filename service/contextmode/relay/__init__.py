"""The proxy's rules: record a chat request's new messages, and give it memory."""
