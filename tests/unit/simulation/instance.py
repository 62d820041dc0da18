"""One life of a Siding process: the real core's objects, and what can be done to the process."""

from functools import partial

from siding.core.delivery.endpoint import Endpoint
from siding.core.order.memory import LockMemory
from siding.core.progress.read_ahead import ReadAhead
from siding.core.retry.scheduler import Scheduler
from tests.unit.simulation.clients import Member, ReaderClient
from tests.unit.simulation.layout import DRAIN_TIMEOUT
from tests.unit.simulation.process import Process
from tests.unit.simulation.route_driver import RouteDriver


class Instance:
    def __init__(self, world, applications):
        self.process = Process(world.clock)
        self.read_ahead = ReadAhead(partition_records=world.layout.read_ahead)
        self.lock_memory = LockMemory(world.layout.lock_memory)
        self.members, self.endpoints, self.schedulers = {}, {}, {}
        self.drivers = {}  # of the routes that run, by plan
        self._world, self._applications = world, applications
        for plan in world.layout.routes:
            self.start_route(plan)

    @property
    def is_whole(self):
        """Whether it runs, with all of its routes."""
        running = self.process.alive and not self.process.frozen
        return running and len(self.drivers) == len(self._world.layout.routes)

    def start_route(self, plan):
        group, endpoint = self._group(plan.names.group), self._endpoint(plan.endpoint)
        application = self._applications[plan.endpoint]
        self.drivers[plan] = driver = RouteDriver(
            self._world, self.process, plan, group, endpoint, application, self.lock_memory
        )
        driver.start()
        scheduler = self._scheduler(plan.scheduler_group)
        scheduler.add_route(plan.retries, plan.tiers, driver.stats)
        self.process.step_soon(scheduler)

    def stop_route(self, plan, then):
        driver, scheduler = self.drivers.pop(plan), self.schedulers[plan.scheduler_group]
        driver.stop()
        tiers = scheduler.remove_route(plan.names, plan.tiers, DRAIN_TIMEOUT)
        self.process.step_soon(scheduler)

        def close_once_drained():
            if driver.route.partitions or any(tp.topic in tiers for tp in scheduler.partitions):
                self.process.after(0.05, close_once_drained)
            else:
                driver.close()
                then()

        self.process.after(0.05, close_once_drained)

    def stop(self, then):
        stopping = set(self.drivers)

        def exit_after_the_last(plan):
            stopping.remove(plan)
            if not stopping:
                self.kill()
                for member in self.members.values():
                    member.coordinator.leave(member)
                then()

        for plan in list(self.drivers):
            self.stop_route(plan, partial(exit_after_the_last, plan))

    def kill(self):
        self.process.alive = False
        for member in self.members.values():
            member.coordinator.heartbeats_stop(member)
        for application in self._applications.values():
            application.drop_calls()

    def freeze(self, seconds):
        self.process.frozen = True
        for member in self.members.values():
            member.coordinator.heartbeats_stop(member)
        self._world.clock.after(seconds, self._thaw)

    def _thaw(self):
        for member in self.members.values() if self.process.alive else ():
            member.coordinator.heartbeats_resume(member)
            self.process.after(self._world.random.uniform(0.01, 1), member.heartbeat)
        self.process.thaw()

    def _group(self, name):
        if name not in self.members:
            self.members[name] = Member(self._world, self.process, name, self.read_ahead)
        return self.members[name].group

    def _scheduler(self, group):
        if group not in self.schedulers:
            self.schedulers[group] = scheduler = Scheduler(self._group(group))
            self.process.add(scheduler, ReaderClient(self._world, self.process, scheduler).carry_out)
        return self.schedulers[group]

    def _endpoint(self, name):
        def carry_out(actions):
            if actions.connect:
                self.process.after(0.001, connected)

        def connected():
            reason = None if self._applications[name].is_reachable() else "connection refused"
            self.endpoints[name].connected(reason, self._world.clock.now())
            self.process.step_soon(self.endpoints[name])

        if name not in self.endpoints:
            self.endpoints[name] = Endpoint()
            self.process.add(self.endpoints[name], carry_out)
        return self.endpoints[name]
