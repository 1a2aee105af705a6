"""Base classes with which the fakes detect misuse."""

import functools
import inspect
import threading
from contextlib import contextmanager
from types import ModuleType

from tests.fakes.faults import FaultSwitches


class ViolationError(Exception):
    """The code under test broke a rule of the real device, which might fail silently."""


class FakeEnvironment:
    """State shared by the fakes. Violations are logged, since a driver may suppress them."""

    def __init__(self, clock, scene):
        self.clock, self.scene = clock, scene
        self.faults = FaultSwitches()
        self.violations = []

    def record_violation(self, text):
        self.violations.append(text)
        return ViolationError(text)

    def require_condition(self, condition, text):
        if not condition:
            raise self.record_violation(text)


class NativeLibrary:
    """A native library that is not thread-safe."""

    def __init__(self, environment):
        self.environment = environment
        self._lock = threading.RLock()

    @contextmanager
    def hold_lock(self):
        self.environment.require_condition(
            self._lock.acquire(blocking=False), "calls from two threads overlap"
        )
        try:
            yield
        finally:
            self._lock.release()


class StrictObject:
    """A vendor's object, with `_library`: it has no name that is not declared on its class."""

    def __init_subclass__(cls):
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, _wrap_with_lock(member))

    def __setattr__(self, name, value):
        if not name.startswith("_") and not hasattr(type(self), name):
            raise self._library.environment.record_violation(
                f"{type(self).__name__} has no '{name}' to set"
            )
        super().__setattr__(name, value)


def _wrap_with_lock(method):
    @functools.wraps(method)
    def call_with_lock(self, *args, **kwargs):
        with self._library.hold_lock():
            return method(self, *args, **kwargs)

    return call_with_lock


def create_module(name, /, **members):
    result = ModuleType(name)
    vars(result).update(members)
    return result
