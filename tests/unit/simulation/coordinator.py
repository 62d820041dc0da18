"""A consumer group's coordinator: who is a member, and who owns each partition."""

from tests.unit.simulation.layout import SESSION_TIMEOUT

_REBALANCE_DELAY = 0.1


class Coordinator:
    def __init__(self, world):
        self._world = world
        self._subscriptions = {}  # of each member
        self._owners = {}  # of each partition
        self._revoking = {}  # the partitions that each member has yet to release
        self._revoking_all = False
        self._silent_since = {}

    def subscribe(self, member, topics):
        self._subscriptions[member] = topics
        self._rebalance_soon()

    def leave(self, member):
        self._subscriptions.pop(member, None)
        self._revoking.pop(member, None)
        self._owners = {tp: owner for tp, owner in self._owners.items() if owner is not member}
        self._rebalance_soon()

    def released(self, member):
        for tp in self._revoking.pop(member, ()):
            del self._owners[tp]
        self._rebalance_soon()

    def owner_of(self, tp):
        return self._owners.get(tp)

    def knows(self, member):
        return member in self._subscriptions

    def heartbeats_stop(self, member):
        self._silent_since[member] = since = self._world.clock.steady
        self._world.clock.after(SESSION_TIMEOUT, self._expire, member, since)

    def heartbeats_resume(self, member):
        self._silent_since.pop(member, None)

    def _expire(self, member, since):
        if self._silent_since.get(member) == since:
            self.leave(member)

    def _rebalance_soon(self):
        self._world.clock.after(_REBALANCE_DELAY, self._rebalance)

    def _rebalance(self):
        """A partition gets its new owner only once the old one has released it, or has expired."""
        wanted = self._assignment()
        self._revoking_all = (
            bool(self._owners) and self._world.layout.eager and (self._revoking_all or wanted != self._owners)
        )
        for member in [member for member in self._subscriptions if member not in self._revoking]:
            owned = [tp for tp, owner in self._owners.items() if owner is member]
            if moving := [tp for tp in owned if self._revoking_all or wanted.get(tp) is not member]:
                self._revoking[member] = moving
                member.revoked(moving)
            elif not self._revoking_all:
                free = [tp for tp, owner in wanted.items() if owner is member and tp not in self._owners]
                self._owners |= dict.fromkeys(free, member)
                if free:
                    member.assigned(free)

    def _assignment(self):
        assignment = {}
        for index, topic in enumerate(sorted(set().union(*self._subscriptions.values()))):
            members = [member for member, topics in self._subscriptions.items() if topic in topics]
            for tp in self._world.kafka.topic(topic).tps():
                assignment[tp] = members[(index + tp.partition) % len(members)]
        return assignment
