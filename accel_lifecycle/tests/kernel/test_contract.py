from accel_lifecycle.tests.kernel import base, contract


class MdevTest(contract.Mdevs, base.TestCase):
    pass


class BindingTest(contract.Binding, base.TestCase):
    pass


class SriovTest(contract.Sriov, base.TestCase):
    pass


class RdmaTest(contract.Rdma, base.TestCase):
    pass
