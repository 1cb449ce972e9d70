"""The manual's two first boots, and the real client, on the demo's cloud."""

import pathlib
import re

import testtools

from accel_lifecycle.tests import demo

DOCS = pathlib.Path(__file__).parents[4] / 'docs'


class FirstBootTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.demo = self.useFixture(demo.Demo())

    def follow(self, page, heading, label):
        text = (DOCS / page).read_text()
        section = text.partition(f'## {heading}\n')[2].partition('\n## ')[0]
        login = re.search(f'^{label}: +(.*\n)', self.demo.printed, re.M)[1]
        commands = re.findall('```sh\n(.*?)```', section, re.S)
        return ' '.join(self.demo.shell(login + ''.join(commands)).split())

    def test_both_examples_end_with_a_guest_that_has_its_device(self):
        said = self.follow(
            'getting-started/first-boot.md',
            'Offer the cards and boot a guest',
            'Plain Nova',
        )
        self.assertRegex(said, r"compute3 \S+ 'first' ACTIVE .* process 'qemu")

        said = self.follow('cyborg/setup.md', 'Set up a host', 'Cyborg')
        self.assertRegex(said, r"compute4 \S+ 'second' ACTIVE .* amount 2 ARQ ")

    def test_the_real_client_lists_shows_resizes_and_migrates(self):
        said = self.demo.shell("""
            openstack server list -f value -c Name -c Image
            openstack server migrate --wait render
            openstack server show render -f value -c status -c OS-EXT-SRV-ATTR:host
            openstack server migration confirm render
            openstack flavor create --vcpus 1 --ram 256 --disk 1 plain >/dev/null
            openstack server resize --flavor plain --wait render
            openstack server show render -f value -c flavor
            openstack accelerator usage -f value -c resource_class
        """)

        self.assertIn('render demo', said)
        self.assertIn('compute2\nVERIFY_RESIZE', said)
        self.assertRegex(said, "'plain'(.|\n)*FPGA\nVGPU")
