"""The soak: mixed traffic, bad clients and harm, against a real server. See docs/reliability.md."""
