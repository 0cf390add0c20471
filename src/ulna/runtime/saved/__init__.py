"""The `.ulna` format, which docs/reference/files.md specifies. Every later release must read what it wrote."""
