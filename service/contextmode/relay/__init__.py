"""Record what is new in a chat request or an agent's thread, and give a request memory."""
