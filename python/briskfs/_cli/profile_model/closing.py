"""Written files: late closes, kept handles, and the queue of write-behind."""

from briskfs import _core
from briskfs._cli.profile_calls import APPENDS, CHANGES, FAILED, MISSING, TAKEN, Call
from briskfs._cli.profile_model.storage import CACHED, Storage, Threads

_HAND_OVER = 15e-6  # What stays of a call that is queued: waking a thread.
_KEPT_FOR = {False: 0.25, True: 5}  # Seconds without an append, by whether the mount is shared.


class Closing:
    def __init__(self, storage: Storage, *, write_behind: bool, may_defer: bool) -> None:
        self._storage, self._write_behind, self._may_defer = storage, write_behind, may_defer
        self._rules = _core.CloseRules()
        self._threads = Threads()
        self._done: dict[str, float] = {}  # When the threads would be done with each file.
        self._renames_done_in: dict[str, float] = {}  # By directory.
        self._all_done = 0.0
        self._missing: set[str] = set()  # The kernel remembers these.
        self._worked: set[tuple[str, int]] = set()
        self._appended: set[str] = set()
        self._kept: dict[str, float] = {}  # Until when.

    @staticmethod
    def reason(call: Call) -> str:
        if (call.opening or call).traits & APPENDS:
            return "appends"
        return "closes" if call.operation == "close_after_write" else "metadata"

    def wait_for_all(self, now: float) -> float:
        return max(0, self._all_done - now)

    def cost(self, call: Call, now: float, cost: float) -> float:
        operation = call.operation
        if operation in ("spawn", "tree"):
            self._kept.clear()
            return cost + self.wait_for_all(now)
        if not call.place or not self._may_defer:
            return cost
        if operation == "close_after_write":
            return self._close(call, call.place, now, cost)
        if operation == "open" and call.traits & APPENDS:
            if now < self._kept.pop(call.path, 0):
                return min(cost, CACHED)
        if self._write_behind:
            return self._behind(call, call.place, now, cost)
        is_barrier = operation in ("open", "rename", "remove") or (
            operation == "other" and call.traits & CHANGES
        )
        return cost + max(0, self._done.get(call.path, 0) - now) if is_barrier else cost

    def _close(self, call: Call, place: _core.Place, now: float, cost: float) -> float:
        opening = call.opening
        if not (opening and call.traits & TAKEN) or (place.is_shared and not self._write_behind):
            return cost
        reopening = opening.seconds if opening.traits & APPENDS else -1
        is_slow, is_slow_to_reopen = self._rules.close(place, call.seconds, reopening)
        if opening.traits & APPENDS:
            if place.is_shared or (is_slow_to_reopen and call.path in self._appended):
                self._kept[call.path] = now + _KEPT_FOR[place.is_shared]
                return min(cost, CACHED)
            self._appended.add(call.path)
        if not (is_slow or place.is_shared):
            return cost
        self._queue(call, self._threads.run(now, cost))
        return min(cost, _HAND_OVER)

    def _behind(self, call: Call, place: _core.Place, now: float, cost: float) -> float:
        operation, done = call.operation, self._done.get(call.path, 0)
        if call.traits & MISSING:
            self._missing.add(call.path)
        # The first call of each kind on a mount shows whether the rest are sure to work.
        has_worked = (operation, place.mount) in self._worked
        if done > now and call.traits & TAKEN and not call.traits & FAILED:
            self._worked.add((operation, place.mount))
            if has_worked and operation == "rename":
                return min(cost, self._rename(call, place, now, cost))
            if has_worked:
                self._queue(call, self._threads.run(done, cost))
                return min(cost, _HAND_OVER)
        if operation in ("mkdir", "stat") and self._renames_done_in.get(call.path, 0) > now:
            return min(cost, _HAND_OVER)  # The directory is known to exist.
        if operation == "rename":  # It overtakes no earlier write.
            done = self._all_done
        elif operation == "listing":
            done = self._renames_done_in.get(call.path, 0)
        return cost + max(0, done - now)

    def _rename(self, call: Call, place: _core.Place, now: float, cost: float) -> float:
        """Renames run in turn, after all earlier writes. The caller checks what is in the way."""
        end = self._renames_done_in[call.directory] = max(now, self._all_done) + cost
        self._queue(call, end)
        self._done[call.target] = self._done.pop(call.path)
        is_known = call.target in self._missing or not place.is_shared
        return _HAND_OVER if is_known else self._storage.trip(place)

    def _queue(self, call: Call, end: float) -> None:
        self._done[call.path] = end
        self._all_done = max(self._all_done, end)
