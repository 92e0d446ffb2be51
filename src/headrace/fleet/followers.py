"""Streams that wait for another with the same prompt to compute it, as a request's choices do."""

from headrace.fleet.stream import TokenStream


class Followers:
    def __init__(self) -> None:
        self._of: dict[TokenStream, list[TokenStream]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def hold(self, stream: TokenStream, leader: TokenStream) -> None:
        self._of.setdefault(leader, []).append(stream)
        self._count += 1

    def release(self, leader: TokenStream) -> list[TokenStream]:
        followers = self._of.pop(leader, [])
        self._count -= len(followers)
        return followers

    def discard(self, stream: TokenStream) -> None:
        if stream.leader and stream in (followers := self._of.get(stream.leader, [])):
            followers.remove(stream)
            self._count -= 1
