"""Networks by name, so that a model file never holds an import path."""

from vesselseg.plugins import Registry

NETWORKS = Registry(
    "network",
    {
        "hessnet": "vesselseg.networks.hessnet:HessNet",
        "vnet": "vesselseg.networks.vnet:VNet",
        "unetr": "vesselseg.networks.unetr:Unetr",
    },
    takes_import_paths=False,
)
