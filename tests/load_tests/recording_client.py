"""Stands in for a server, to show what a load sends."""

import asyncio

from headrace.bench.openai import OpenAi
from headrace.bench.run import Reply


class RecordingClient:
    conversation = OpenAi.conversation

    def __init__(self):
        self.requests, self.in_flight, self.most_in_flight = [], 0, 0

    @property
    def openings(self):
        return {request[0] for request in self.requests}

    def chat(self, messages, output_tokens):
        async def request():
            self.requests.append([message["content"] for message in messages])
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            await asyncio.sleep(0)
            self.in_flight -= 1
            text = f"reply {len(self.requests)}"
            return Reply(0, 1, 0.1, len(messages), None, output_tokens, text=text)

        return request
