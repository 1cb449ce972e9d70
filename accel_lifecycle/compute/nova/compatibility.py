"""Stops start-up on a Nova that lacks something that our driver relies on.

Much of that is private to Nova. An override of a method that has been renamed is
simply never called, and devices would leak without a word.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
import inspect
from typing import Any, TypeVar

from nova import version

from accel_lifecycle import errors

F = TypeVar('F', bound=Callable[..., Any])

#: Every method of the subclass is an override, unless its name begins with this.
OWN_PREFIX = '_accel_'

_Uses = Mapping[str, tuple[int, *tuple[str, ...]] | None]
_OF_A_CLAIM = 'instance', 'nodename', 'limits'
_OF_A_MOVE = *_OF_A_CLAIM, 'migration'

#: What we use of the driver without overriding it. A method comes with the call
#: that we make: so many positional arguments, and these keywords.
USED: _Uses = {
    '_clean_shutdown': (3,),
    '_create_mdev': (2, 'uuid'),
    '_get_host_numa_topology': (0,),
    '_get_mdevs_from_guest_config': (1,),
    '_get_mediated_device_information': (1,),
    '_get_vgpu_type_per_pgpu': (1,),
    '_host.device_create': (1,),
    '_host.device_define': (1,),
    '_host.device_start': (1,),
    '_host.get_capabilities': (0,),
    '_host.get_connection': (0,),
    '_host.get_guest': (1,),
    '_host.get_hostname': (0,),
    '_host.has_min_version': (0, 'lv_ver', 'hv_ver'),
    '_host.list_all_devices': (1,),
    '_host.list_instance_domains': (0, 'only_running'),
    '_host.list_mdev_capable_devices': (0,),
    '_host.list_mediated_devices': (0,),
    '_host.write_instance_config': (1,),
    '_needs_suspend_resume_for_snapshot': (2,),
    'instance_claimed_mdevs': None,
    'mdev_classes': None,
    'pgpu_type_mapping': None,
    'provider_tree': None,
    'supported_vgpu_types': None,
    'virtapi._compute.rt': None,
    'virtapi._compute.rt.compute_nodes': None,
    'virtapi._compute.rt.instance_claim': (1, *_OF_A_CLAIM, 'allocations'),
    'virtapi._compute.rt.live_migration_claim': (1, *_OF_A_MOVE, 'allocs'),
    'virtapi._compute.rt.pci_tracker': None,
    'virtapi._compute.rt.rebuild_claim': (1, *_OF_A_CLAIM, 'allocations'),
    'virtapi._compute.rt.resize_claim': (1, *_OF_A_MOVE, 'flavor', 'allocations'),
    'virtapi._compute.rt.tracked_instances': None,
    'virtapi._compute.rt.tracked_migrations': None,
    'virtapi._compute.update_available_resource': (1,),
    'virtapi.reportclient._provider_tree': None,
    'virtapi.reportclient.clear_provider_cache': (0,),
    'virtapi.reportclient.delete': (1, 'version'),
    'virtapi.reportclient.get': (1, 'version'),
    'virtapi.reportclient.post': (2, 'version'),
    'virtapi.reportclient.put': (2, 'version'),
}
#: The same for ``nova.compute.claims.Claim``, where each call begins with the claim.
USED_OF_A_CLAIM: _Uses = {'_claim_test': (3,), 'abort': (1,)}

_Kind = inspect.Parameter
_VARIADIC = (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)


class UnsupportedNova(errors.Error):
    """The installed Nova lacks something that our driver relies on."""

    code = 'unsupported-nova'


def optional(method: F) -> F:
    """Mark the override of a method that only some of Nova's releases have."""
    vars(method)['optional'] = True
    return method


def check(subclass: type, driver: object, absent: Collection[str] = ()) -> None:
    """Raise UnsupportedNova, naming every difference.

    :param absent: the attributes that Nova has yet to set.
    """
    _refuse([*_in_overrides(subclass), *_in_uses(driver, USED, absent)])


def check_claims(claim: type) -> None:
    """Do as :func:`check`, for the class of Nova's claims."""
    _refuse([f'Claim.{each}' for each in _in_uses(claim, USED_OF_A_CLAIM, ())])


def _refuse(problems: Collection[str]) -> None:
    if problems:
        raise UnsupportedNova(
            f'accel-lifecycle cannot run on Nova {version.version_string()}: '
            f'{"; ".join(dict.fromkeys(problems))}. Install a release of '
            'accel-lifecycle that supports this Nova.'
        )


def _in_overrides(subclass: type) -> Iterator[str]:
    for name, ours in vars(subclass).items():
        if not inspect.isfunction(ours) or name.startswith(OWN_PREFIX):
            continue
        theirs = getattr(subclass.__base__, name, None)
        if theirs is None and not hasattr(ours, 'optional'):
            yield f'{name} is gone'
        elif _is_novas_function(theirs):
            yield from (f'{name} {each}' for each in _differences(ours, theirs))


def _differences(ours: Any, theirs: Any) -> Iterator[str]:
    our_parameters = inspect.signature(ours).parameters.values()
    their_names = list(inspect.signature(theirs).parameters)
    named = [each for each in our_parameters if each.kind not in _VARIADIC]
    for position, each in enumerate(named):
        if each.name not in their_names:
            yield f'has no parameter {each.name}'
        elif each.kind is not _Kind.KEYWORD_ONLY and (
            their_names.index(each.name) != position
        ):
            yield f'has {each.name} in another position'
    if len(named) == len(our_parameters):
        for name in sorted({*their_names} - {each.name for each in named}):
            yield f'has a new parameter {name}'


def _in_uses(root: object, uses: _Uses, absent: Collection[str]) -> Iterator[str]:
    for path, call in uses.items():
        found = root
        for depth, name in enumerate(names := path.split('.'), 1):
            if found is not root and not _is_novas(type(found).__module__):
                break
            if not hasattr(found, name):
                if name in absent:
                    break
                yield f'{".".join(names[:depth])} is gone'
                break
            found = getattr(found, name)
        else:
            if call and _is_novas_function(found):
                yield from (f'{path} {each}' for each in _refusals(found, *call))


def _refusals(method: Any, positional: int, *keywords: str) -> Iterator[str]:
    try:
        inspect.signature(method).bind(*range(positional), **dict.fromkeys(keywords))
    except TypeError as error:
        yield f'no longer takes our arguments ({error})'


def _is_novas_function(function: Any) -> bool:
    """Return whether it has Nova's globals, which a stand-in cannot copy."""
    namespace = getattr(inspect.unwrap(function), '__globals__', {})
    return _is_novas(namespace.get('__name__', ''))


def _is_novas(module: str) -> bool:
    """Return whether it is Nova's own module, and no mock or fake of a test."""
    return module.startswith('nova.') and not module.startswith(
        ('nova.tests.', 'nova.virt.fake')
    )
