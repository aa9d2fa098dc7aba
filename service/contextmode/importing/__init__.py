"""Bring in history that was kept elsewhere: transcripts, ChatGPT exports and mem0 exports."""
