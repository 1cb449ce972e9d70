"""What is made of the parts of a provider that Placement gives, or fails to give."""

import testtools

from accel_lifecycle import api
from accel_lifecycle.model import condition_traits, traits
from accel_lifecycle.model.condition import Condition, State
from accel_lifecycle.tests.unit.api import fake


class ProvidersTest(testtools.TestCase):
    def assertTold(self, odd, calls, of_the_host=()):
        """Give some of 30 like cards a total, a reserve and traits of their own."""
        cloud = fake.Cloud(hosts=30)
        summaries = cloud._summaries()
        cloud.overrides['allocation_candidates'] = (
            200,
            {'provider_summaries': summaries},
        )
        roots = {each['uuid']: each['root_provider_uuid'] for each in cloud.providers}
        for host, (total, reserved, *own) in odd.items():
            card = cloud.card(host)
            summaries[card]['resources']['VGPU']['capacity'] = total - reserved
            summaries[card]['traits'] = own
            summaries[roots[card]]['traits'] = of_the_host
            stock = {'VGPU': {'total': total, 'reserved': reserved}}
            cloud.overrides[f'{card}/inventories'] = 200, {'inventories': stock}

        hosts = api.Inspector(cloud).status().hosts

        found = {h.name: (h.cards[0].total, h.cards[0].held_back) for h in hosts}
        figures = {host: each[:2] for host, each in odd.items()}
        self.assertEqual(dict.fromkeys(found, (32, 0)) | figures, found)
        self.assertEqual(calls, cloud.count('/resource_providers/'))

    def test_a_smaller_card_and_one_that_is_held_back_are_told_apart(self):
        self.assertTold({'host3': (8, 0), 'host4': (8, 0), 'host5': (32, 5)}, 2)

    def test_a_larger_card_does_not_pass_for_its_neighbours(self):
        self.assertTold({'host3': (40, 8, condition_traits.WITHHELD)}, 2)

    def test_nor_does_it_on_a_host_of_the_last_release(self):
        self.assertTold({'host3': (40, 8)}, 2, of_the_host=[traits.HOST])

    def test_a_drained_card_has_its_own_total(self):
        drain = condition_traits.trait_of(Condition(State.DRAINED, 'x'))
        self.assertTold({'host3': (8, 8, drain)}, 2)

    def test_allocations_that_cannot_be_read_are_not_reported_as_missing(self):
        cloud = fake.Cloud(servers_per_host=1)
        cloud.overrides['/allocations'] = 503, 'Unavailable'

        audit = api.Inspector(cloud).audit()

        self.assertEqual(((), False), (audit.findings, audit.complete))
