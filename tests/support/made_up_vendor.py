"""All that it takes to add a vendor: a subclass of `Vendor`, and its GPUs for the catalogue."""

import re

from gpuwheel.toolkits.vendors import Vendor

CATALOGUE = r"""
gpus = { anvil = "acme1", rocket = "acme2" }
pci-devices.acme2 = ["0x02"]

[vendors.acme-corp]
title = "Acme"
architectures = 'acme\d'
visible-devices = "ACME_DEVICES"
pci-vendor = "0xac3e"
"""


class Acme(Vendor):
    name = "acme-corp"
    sdk = "acme"
    title = "Acme SDK"
    example_version = "2.1"
    platforms = ("linux-x86_64", "linux-aarch64")
    code_format = "offload-bundle"
    image_folders = ("/opt/acme",)
    root_variables = ("ACME_ROOT",)
    trial_source = "#include <acme.h>\n"
    runtime_libraries = re.compile("acmert")

    def conda_specs(self, version, platform, libraries):
        return [f"acme-sdk={version}"]

    def newest_gcc(self, version):
        return 12

    def adapt(self, prefix):
        prefix.add_wrapper("acmecc", 'exec "$CXX" -DACME=7 -I"$ACME_ROOT/include" "$@"')

    def installed_version(self, prefix, env):
        return prefix.find_in_toolkit("VERSION").read_text()

    def is_target(self, text):
        return text.startswith("acme")

    def target_variables(self, targets, build_system):
        return {"ACME_TARGETS": ",".join(targets)}
