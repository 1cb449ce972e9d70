"""Builds the objects of one compute host that need no Nova."""

from collections.abc import Callable, Mapping
import contextlib
import functools

from accel_lifecycle import errors
from accel_lifecycle.cloud.cyborg import Cyborg
from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.cloud.service import Service
from accel_lifecycle.compute.arqs.binder import Binder
from accel_lifecycle.compute.arqs.conductor import ConductorArqs
from accel_lifecycle.compute.arqs.fpga_functions import FpgaFunctions
from accel_lifecycle.compute.hooks.arq import ArqHook
from accel_lifecycle.compute.hooks.base import Context, Hook, HookClaims, Hooks
from accel_lifecycle.compute.hooks.direct import DirectHook
from accel_lifecycle.compute.hooks.mdev import MdevHook
from accel_lifecycle.compute.hooks.renewal import Renewal
from accel_lifecycle.compute.operations import Operations
from accel_lifecycle.compute.pending import PendingClaims
from accel_lifecycle.compute.periodic import Periodic
from accel_lifecycle.compute.providers.checks import Checks
from accel_lifecycle.compute.providers.cyborg import CyborgProviders
from accel_lifecycle.compute.providers.direct import DirectProviders
from accel_lifecycle.compute.providers.leases import Grants
from accel_lifecycle.compute.providers.nova_vgpus import NovaProviders
from accel_lifecycle.compute.providers.publisher import Publisher
from accel_lifecycle.compute.providers.summary import HostSummary
from accel_lifecycle.compute.providers.traits import ProviderTraits
from accel_lifecycle.compute.selector import Selector
from accel_lifecycle.compute.survey import Surveyor
from accel_lifecycle.conf import plugins
from accel_lifecycle.devices.base import Hypervisor
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle.nova_queries import Servers
from accel_lifecycle.lifecycle.wiring import Lifecycle
from accel_lifecycle.model.change import Change
from accel_lifecycle.model.claim import ClaimOwner


class Wiring:
    """Gives each of them what it uses. Only other wiring reads these attributes.

    :param listener: is told of every change to a claim or a card.
    :param save_summary: sends the scheduler ``summary``, if it has changed.
    """

    def __init__(
        self,
        *,
        inventory: HostInventory,
        hypervisor: Hypervisor,
        servers: Servers,
        placement: Placement,
        cyborg: Cyborg,
        glance: Service,
        listener: Callable[[Change], None] = lambda change: None,
        save_summary: Callable[[], None] = lambda: None,
        is_abandoned: Callable[[str], bool] = lambda root: False,
    ) -> None:
        self.summary, self._save_summary = HostSummary(), save_summary
        settings, ledger = inventory.settings, inventory.ledger
        self.lifecycle = life = Lifecycle(
            inventory, hypervisor, servers, listener, self._publish_card
        )
        claims, pending = life.claims, PendingClaims(placement, servers)

        checks = Checks(inventory, hypervisor)
        traits = ProviderTraits(placement, life.drains)
        cyborgs, novas = None, None
        if plugins.INVENTORY_HOOK in settings.enabled_hooks:
            needed = functools.partial(_needed_for_moves, inventory, servers)
            cyborgs = CyborgProviders(inventory, cyborg, placement, checks, needed)
            novas = NovaProviders(
                inventory, hypervisor, life.drains, life.announcer, traits, needed
            )
        self.publisher = publisher = Publisher(
            inventory,
            placement,
            pending,
            life.announcer,
            checks,
            traits,
            DirectProviders(inventory, placement, checks, is_abandoned),
            cyborgs,
            self.summary,
        )
        self.selector = selector = Selector(
            inventory=inventory,
            placement=placement,
            claims=claims,
            locks=life.locks,
            partitions=life.partitions,
            pending=pending,
            publisher=publisher,
            traits=traits,
            surveyor=Surveyor(inventory, placement, servers, life.failures, pending),
        )

        binder = Binder(inventory, cyborg, servers, claims)
        renewal = Renewal(inventory, claims, life.failures)
        conductors = ConductorArqs(
            inventory, hypervisor, servers, life.locks, binder, cyborg, placement
        )
        built_in: dict[str, Callable[[Context], Hook]] = {
            ClaimOwner.DIRECT: lambda context: DirectHook(
                context, ledger, selector, renewal
            ),
            ClaimOwner.NOVA: lambda context: MdevHook(context, ledger),
            ClaimOwner.CYBORG: lambda context: ArqHook(
                context,
                inventory=inventory,
                claims=claims,
                selector=selector,
                renewal=renewal,
                cyborg=cyborg,
                binder=binder,
                conductors=conductors,
                fpgas=FpgaFunctions(cyborg, glance),
            ),
        }
        names = [n for n in settings.enabled_hooks if n != plugins.INVENTORY_HOOK]
        makers = plugins.load(plugins.HOOKS, [n for n in names if n not in built_in])
        hooks = Hooks(
            {
                name: (makers | built_in)[name](
                    Context(
                        settings=settings, hook=name, keeper=HookClaims(claims, name)
                    )
                )
                for name in (ClaimOwner.DIRECT.value, *names)
            }
        )

        self.operations = Operations(
            inventory=inventory,
            hypervisor=hypervisor,
            locks=life.locks,
            claims=claims,
            adoption=life.adoption,
            health=life.health,
            reclaims=life.reclaims,
            sweep=life.sweep,
            binder=binder,
            hooks=hooks,
            pending=pending,
            publisher=publisher,
            selector=selector,
            save_summary=save_summary,
        )
        self.periodic = Periodic(
            inventory=inventory,
            servers=servers,
            claims=claims,
            sweep=life.sweep,
            adoption=life.adoption,
            health=life.health,
            drains=life.drains,
            resets=life.resets,
            binder=binder,
            hooks=hooks,
            publisher=publisher,
            novas_vgpus=novas,
            leftovers=life.leftovers,
            grants=Grants(inventory, placement),
        )

    def _publish_card(self, card: str) -> None:
        self.publisher.update_card(card)
        self._save_summary()


def _needed_for_moves(inventory: HostInventory, servers: Servers) -> Mapping[str, int]:
    """Any server may be about to move while a card is drained or faulty."""
    is_emptying = False
    with contextlib.suppress(errors.StateError):
        is_emptying = inventory.conditions.read().has_unfit
    return servers.needed_for_moves(of_all=is_emptying)
