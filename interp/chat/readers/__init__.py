"""The formats that users bring, each turned into OpenAI-style records."""
