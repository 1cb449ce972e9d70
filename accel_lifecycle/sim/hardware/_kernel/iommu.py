"""IOMMU groups, and the /dev/vfio nodes that go with them."""

import dataclasses
import itertools

from accel_lifecycle.sim.hardware._kernel import tree

#: Groups that nobody numbered start here, clear of the numbers that tests pick.
FIRST_AUTOMATIC_GROUP = 1000


@dataclasses.dataclass
class Group:
    number: int
    members: set[str] = dataclasses.field(default_factory=set)
    #: The members that VFIO can hand to a process.
    on_vfio: set[str] = dataclasses.field(default_factory=set)
    #: The members whose host driver does DMA. One is enough to spoil the group.
    on_host: set[str] = dataclasses.field(default_factory=set)

    @property
    def path(self) -> str:
        return f'/sys/kernel/iommu_groups/{self.number}'

    @property
    def node(self) -> str:
        return f'/dev/vfio/{self.number}'


class Iommu:
    def __init__(self, files: tree.Tree) -> None:
        self._files = files
        self._groups: dict[int, Group] = {}
        self._by_member: dict[str, Group] = {}
        files.ensure_folder('/sys/kernel/iommu_groups')
        files.put('/dev/vfio/vfio', '')

    def group_of(self, name: str) -> Group | None:
        return self._by_member.get(name)

    def join(
        self, name: str, path: str, number: int | None = None, emulated: bool = False
    ) -> Group:
        """Add a device to a group, by default to a new one.

        As in the kernel, a number is used again as soon as it is free.
        """
        if number is None:
            numbers = itertools.count(FIRST_AUTOMATIC_GROUP)
            number = next(itertools.filterfalse(self._groups.__contains__, numbers))
        group = self._groups.setdefault(number, Group(number))
        if group.members:
            self._files.put(f'{group.path}/devices/{name}', tree.Link(path))
        else:
            kind = (
                {'type': 'unknown', 'name': 'vfio-noiommu'}
                if emulated
                else {'type': 'DMA'}
            )
            self._files.put(group.path, {'devices': {name: tree.Link(path)}, **kind})
        group.members.add(name)
        self._by_member[name] = group
        return group

    def leave(self, name: str) -> None:
        self.set_on_vfio(name, False)
        group = self._by_member.pop(name, None)
        if group is None:
            return
        group.members.remove(name)
        if group.members:
            self._files.remove(f'{group.path}/devices/{name}')
        else:
            self._files.remove(group.path)
            del self._groups[group.number]

    def set_on_vfio(self, name: str, on_vfio: bool) -> None:
        """The group's node exists only while some member is on VFIO."""
        group = self.group_of(name)
        if group is None or on_vfio == (name in group.on_vfio):
            return
        if on_vfio:
            group.on_vfio.add(name)
            self._files.put(group.node, '')
        else:
            group.on_vfio.remove(name)
            if not group.on_vfio:
                self._files.remove(group.node)
