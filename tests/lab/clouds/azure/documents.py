"""Virtual machines and disks as the Resource Manager shows them."""

from ..messages import CREATED, Json, without_empty
from ..world import Instance, Resource, Volume, World

TENANT = "72f988bf-0000-4000-8000-00000000000a"
SUBSCRIPTION = "5ab5c219-0000-4000-8000-00000000000b"
GROUP = "lab.example.com"
LOCATION = "eastus"
COMPUTE = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/providers/Microsoft.Compute"
# A disk gives its group in capitals, and a machine does not.
SHOUTED_COMPUTE = COMPUTE.replace(GROUP, GROUP.upper())
STORAGE_TYPE = "StandardSSD_LRS"


def zone(resource: Resource) -> str:
    return str(ord(resource.zone) - ord("a") + 1)


def scale_set(instance: Instance) -> str:
    group = instance.tags.get("kops.k8s.io_instancegroup", "control-plane")
    return f"{group}.masters.{instance.tags.get('KubernetesCluster', GROUP)}"


def instance_id(instance: Instance) -> str:
    return str(instance.number % 1000)


def machine_name(instance: Instance) -> str:
    return f"{scale_set(instance)}_{instance_id(instance)}"


def machine_id(instance: Instance) -> str:
    return f"{COMPUTE}/virtualMachineScaleSets/{scale_set(instance)}/virtualMachines/{instance_id(instance)}"


def disk_id(volume: Volume) -> str:
    return f"{COMPUTE}/disks/{volume.name}"


def etag(instance: Instance) -> str:
    return f'"{instance.revision}"'


def disk(volume: Volume) -> Json:
    """Its holder shows from the start of attaching."""
    holder = None
    if volume.attachment:
        instance = volume.attachment.instance
        holder = f"{machine_id(instance).rpartition('/')[0]}/{machine_name(instance)}"
    creation = {"createOption": "Empty"}
    if volume.from_snapshot:
        creation = {"createOption": "Copy", "sourceResourceId": f"{COMPUTE}/snapshots/nightly"}
    properties = {
        "creationData": creation,
        "diskSizeGB": 20,
        "encryption": {"type": "EncryptionAtRestWithPlatformKey"},
        "maxShares": 2 if volume.shareable else None,
        "timeCreated": CREATED,
        "provisioningState": "Succeeded",
        "diskState": "Attached" if holder else "Unattached",
        "uniqueId": volume.uuid,
    }
    fields = {
        "name": volume.name,
        "id": f"{SHOUTED_COMPUTE}/disks/{volume.name}",
        "type": "Microsoft.Compute/disks",
        "location": LOCATION,
        "zones": [zone(volume)],
        "tags": volume.tags,
        "managedBy": holder,
        "sku": {"name": STORAGE_TYPE, "tier": "Standard"},
        "properties": without_empty(properties),
    }
    return without_empty(fields)


def storage_profile(instance: Instance, world: World) -> Json:
    name = f"{machine_name(instance)}_OsDisk_1"
    managed = {"storageAccountType": STORAGE_TYPE, "id": f"{COMPUTE}/disks/{name}"}
    root = {"osType": "Linux", "name": name, "createOption": "FromImage", "managedDisk": managed}
    data_disks = [
        {
            "lun": int(attachment.slot),
            "name": volume.name,
            "createOption": "Attach",
            "caching": "None",
            "managedDisk": {"storageAccountType": STORAGE_TYPE, "id": disk_id(volume)},
            "deleteOption": "Detach",
            "diskSizeGB": 20,
            "toBeDetached": False,
        }
        for volume, attachment in world.attached_to(instance)
    ]
    return {"osDisk": root, "dataDisks": data_disks, "diskControllerType": "SCSI"}


def machine(instance: Instance, world: World) -> Json:
    properties = {
        "latestModelApplied": True,
        "vmId": instance.uuid,
        "hardwareProfile": {"vmSize": "Standard_B2s"},
        "storageProfile": storage_profile(instance, world),
        "osProfile": {"computerName": instance.name.upper(), "adminUsername": "admin-user"},
        "networkProfile": {"networkInterfaces": [{"id": interface(instance)["id"]}]},
        "provisioningState": "Updating" if world.is_busy(instance) else "Succeeded",
        "timeCreated": CREATED,
    }
    return {
        "name": machine_name(instance),
        "id": machine_id(instance),
        "type": "Microsoft.Compute/virtualMachineScaleSets/virtualMachines",
        "location": LOCATION,
        "tags": instance.tags,
        "instanceId": instance_id(instance),
        "sku": {"name": "Standard_B2s", "tier": "Standard"},
        "zones": [zone(instance)],
        "etag": etag(instance),
        "properties": properties,
    }


def interface(instance: Instance) -> Json:
    name = scale_set(instance)
    path = f"{machine_id(instance)}/networkInterfaces/{name}"
    address = {"privateIPAddress": instance.address, "privateIPAddressVersion": "IPv4", "primary": True}
    properties = {
        "provisioningState": "Succeeded",
        "primary": True,
        "virtualMachine": {"id": machine_id(instance)},
        "ipConfigurations": [{"name": name, "id": f"{path}/ipConfigurations/{name}", "properties": address}],
    }
    return {"name": name, "id": path, "properties": properties}
