"""A load generator for any OpenAI or v2 server.

A client (`openai`, `v2`) makes requests, a loop (`loops`) sends them and fills a `Run`, and
`summary` turns runs into figures. It often shares its cores with the server, so a request in flight
costs no more than a future and a few timestamps.
"""
