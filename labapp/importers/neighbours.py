"""The arrays that describe a stack, looked up by name from the stack's position in its file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from labapp.importers.lazy_array import LazyArray


class Neighbours:
    """The nearest array of a name wins. Groups that hold another stack are not searched."""

    def __init__(
        self, arrays: Iterable[LazyArray], frames: LazyArray, stacks: Iterable[LazyArray] = ()
    ) -> None:
        """`stacks` are the file's candidates for frames."""
        own = _list_ancestors(frames.name)
        others = [stack for stack in stacks if len(stack.shape) >= len(frames.shape)]
        foreign = {group for stack in others for group in _list_ancestors(stack.name)} - own
        self._arrays = defaultdict[str, list[tuple[tuple[int, int], LazyArray]]](list)
        for array in arrays:
            groups = _list_ancestors(array.name) - {array.name}
            if array.name != frames.name and not groups & foreign:
                distance = -len(groups & own), len(groups - own)
                self._arrays[array.base_name].append((distance, array))

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def iterate_arrays(self, *names: str) -> Iterator[LazyArray]:
        """Yield the nearest array of each of the lower-case `names`, unless several are as near."""
        for name in filter(self.__contains__, names):
            least = min(distance for distance, _ in self._arrays[name])
            nearest = [array for distance, array in self._arrays[name] if distance == least]
            if len({array.identity or array.name.lower() for array in nearest}) == 1:
                yield nearest[-1].require_readable()

    def find_array(self, *names: str) -> LazyArray | None:
        """Return the first of `iterate_arrays`."""
        return next(self.iterate_arrays(*names), None)

    def find_number(self, *names: str) -> float | None:
        """Return the value of the first of the scalars `names`."""
        return array.read_number() if (array := self.find_array(*names)) else None


def _list_ancestors(name: str) -> set[str]:
    """Return `name` and the names of the groups that contain it."""
    return set(accumulate(name.split("/"), lambda group, part: f"{group}/{part}"))
