"""The versions and the bodies that the Resource Manager accepts."""

DISK_VERSIONS = {"2023-04-02", "2023-10-02", "2024-03-02", "2025-01-02", "2026-03-02"}
# The first of these brought the etag, and the call that attaches one disk.
MACHINE_VERSIONS = {"2023-09-01", "2024-03-01", "2024-07-01", "2024-11-01", "2025-04-01", "2026-04-01"}
INTERFACE_VERSIONS = {"2017-03-30", "2018-10-01"}
TAG_VERSIONS = {"2021-04-01", "2022-09-01", "2024-03-01", "2024-11-01", "2025-04-01"}

DISK_OPTIONS = {
    "caching": {"None", "ReadOnly", "ReadWrite"},
    "deleteOption": {"Delete", "Detach"},
    "writeAcceleratorEnabled": bool,
}
ATTACH_DETACH = {
    "dataDisksToAttach": [{"diskId!": str, "lun": int, **DISK_OPTIONS}],
    "dataDisksToDetach": [{"diskId!": str, "detachOption": {"ForceDetach"}}],
}
DATA_DISK = {
    "lun!": int,
    "createOption!": {"Attach"},
    "managedDisk!": {"id!": str, "storageAccountType": str},
    "name": str,
    "diskSizeGB": int,
    "toBeDetached": bool,
    **DISK_OPTIONS,
}
# A client may send back all that it read.
MACHINE = {
    **dict.fromkeys(["name", "id", "type", "location", "instanceId", "etag"], str),
    **dict.fromkeys(["tags", "sku", "zones"], object),
    "properties!": {
        **dict.fromkeys(["latestModelApplied", "vmId", "provisioningState", "timeCreated"], object),
        **dict.fromkeys(["hardwareProfile", "osProfile", "networkProfile"], dict),
        "storageProfile!": {"osDisk": dict, "diskControllerType": str, "dataDisks!": [DATA_DISK]},
    },
}
TAGS_PATCH = {"operation!": {"Merge", "Replace"}, "properties!": {"tags!": {"*": str}}}
