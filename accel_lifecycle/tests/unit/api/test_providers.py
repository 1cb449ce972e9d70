"""What is made of the parts of a provider that Placement gives, or fails to give."""

import testtools

from accel_lifecycle import api
from accel_lifecycle.tests.unit.api import fake


class ProvidersTest(testtools.TestCase):
    def test_a_smaller_card_and_one_that_is_held_back_are_told_apart(self):
        cloud = fake.Cloud(hosts=30)
        summaries = cloud._summaries()
        cloud.overrides['allocation_candidates'] = (
            200,
            {'provider_summaries': summaries},
        )
        odd = {'host3': (8, 0), 'host4': (8, 0), 'host5': (32, 5)}
        for host, (total, reserved) in odd.items():
            card = cloud.card(host)
            summaries[card]['resources']['VGPU']['capacity'] = total - reserved
            stock = {'VGPU': {'total': total, 'reserved': reserved}}
            cloud.overrides[f'{card}/inventories'] = 200, {'inventories': stock}

        hosts = api.Inspector(cloud).status().hosts

        found = {h.name: (h.cards[0].total, h.cards[0].held_back) for h in hosts}
        self.assertEqual(dict.fromkeys(found, (32, 0)) | odd, found)
        self.assertEqual(3, cloud.count('/resource_providers/'))

    def test_allocations_that_cannot_be_read_are_not_reported_as_missing(self):
        cloud = fake.Cloud(servers_per_host=1)
        cloud.overrides['/allocations'] = 503, 'Unavailable'

        audit = api.Inspector(cloud).audit()

        self.assertEqual(((), False), (audit.findings, audit.complete))
