"""The one way in, on either wire: a route gets its Services only from here, for a rule."""

import functools

from headrace.access.audit import Deed
from headrace.access.rights import READ, RUN, Rule
from headrace.api.exchange import Exchange
from headrace.api.service_headers import DEADLINE, TENANT, Header, authorization_of
from headrace.api.services import Services
from headrace.api.watching import watch_exchange

_REMEMBERED_CALLERS = 4096


class Gate:
    def __init__(self, services: Services) -> None:
        self.tracer = services.tracer
        self._keys = keys = services.settings.keys
        self._services_for = functools.lru_cache(_REMEMBERED_CALLERS)(services.seen_by)
        self._in_force = keys.in_force
        self._open = self._services_for(keys.keyless, None, None) if keys.is_open else None

    def admit(self, rule: Rule, header: Header) -> Services:
        """As the caller sees them. Raises RequestError."""
        tenant, deadline = header(TENANT), header(DEADLINE)
        # The hot path of a server with no keys.
        if self._open and (rule is RUN or rule is READ) and tenant is deadline is None:
            return self._open
        if self._in_force is not self._keys.in_force:
            # Each reading of the key file makes all keys anew, and the old would be kept here.
            self._in_force = self._keys.in_force
            self._services_for.cache_clear()
        key = self._keys.require(rule.right, authorization_of(header))
        services = self._services_for(key, tenant, deadline)
        if rule.is_counted:
            key.count_request()
        return services

    def admit_exchange(self, exchange: Exchange, rule: Rule, target: str = "") -> Services:
        """Whoever answers the exchange ends its deed and its span."""
        if rule.action:
            peer = exchange.scope["client"][0]
            exchange.deed = self.deed(rule, exchange.header, target, peer, exchange.request_id)
        if rule.is_counted:
            self.tell_rates(exchange)
        if self.tracer.is_on and rule is RUN and self.tracer.watches(exchange.header):
            watch_exchange(self.tracer, exchange)
        return self.admit(rule, exchange.header).within(exchange.span)

    def tell_rates(self, exchange: Exchange) -> None:
        exchange.more_headers = self._keys.find(authorization_of(exchange.header)).rate_headers

    def deed(self, rule: Rule, header: Header, target: str, peer: str, request_id: str) -> Deed:
        key = self._keys.find(authorization_of(header))
        return Deed(rule.action, target, key.caller.key_name, key.tenant, peer, request_id)
