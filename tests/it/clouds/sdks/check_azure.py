"""Drives the simulated Azure with azure-mgmt-compute, azure-mgmt-network and azure-mgmt-resource."""

import json
import os
from typing import Any

from azure.core import MatchConditions
from azure.core.credentials import AccessToken
from azure.core.exceptions import HttpResponseError
from azure.mgmt.compute import ComputeManagementClient, models
from azure.mgmt.network import NetworkManagementClient
from azure.mgmt.resource.resources import ResourceManagementClient
from azure.mgmt.resource.resources.models import Tags, TagsPatchResource
from lab_facts import EVENTS, LABELS, MAIN, RIVAL_ADDRESS, metadata, refusal, same


def own(path: str) -> Any:
    return json.loads(metadata(f"/metadata/{path}", {"Metadata": "true"}))


TOKEN = own("identity/oauth2/token?api-version=2018-02-01&resource=https://management.azure.com/")


class Credential:
    def get_token(self, *scopes: str, **options: object) -> Any:
        return AccessToken(TOKEN["access_token"], int(TOKEN["expires_on"]))


def client(kind: Any) -> Any:
    return kind(Credential(), me["subscriptionId"], base_url=os.environ["AZURE_RESOURCE_MANAGER_ENDPOINT"])


def luns() -> dict[int, str]:
    return {disk.lun: disk.name for disk in machines.get(*here).storage_profile.data_disks}


def attach(name: str) -> Any:
    disk = models.DataDisksToAttach(disk_id=disks[name].id, caching="None", delete_option="Detach")
    request = models.AttachDetachDataDisksRequest(data_disks_to_attach=[disk])
    return machines.begin_attach_detach_data_disks(*here, request).result()


def put(machine: Any) -> None:
    condition = {"etag": machine.etag, "match_condition": MatchConditions.IfNotModified}
    machines.begin_update(*here, machine, **condition).result()


me = own("instance?api-version=2020-06-01")["compute"]
group = me["resourceGroupName"]
here = (group, me["vmScaleSetName"], me["name"].rpartition("_")[2])
compute = client(ComputeManagementClient)
machines = compute.virtual_machine_scale_set_vms

disks = {disk.name: disk for disk in compute.disks.list_by_resource_group(group)}
main, events = disks[MAIN], disks[EVENTS]
same((main.tags, main.zones, main.managed_by, main.disk_state), (LABELS, [me["zone"]], None, "Unattached"))
same((main.creation_data.create_option, main.max_shares), ("Empty", None))
same((events.creation_data.create_option, events.max_shares, events.disk_state), ("Copy", 2, "Attached"))

rival_set, _, rival_number = events.managed_by.rpartition("/")[2].rpartition("_")
interfaces = client(NetworkManagementClient).network_interfaces
(interface,) = interfaces.list_virtual_machine_scale_set_vm_network_interfaces(group, rival_set, rival_number)
same(interface.ip_configurations[0].private_ip_address, RIVAL_ADDRESS)

same(refusal(HttpResponseError, lambda: attach(EVENTS)).error.code, "ConflictingUserInput")
without_disks = machines.get(*here)
same(without_disks.os_profile.computer_name, me["osProfile"]["computerName"])
same([disk.name for disk in attach(MAIN).data_disks], [MAIN])
same((luns(), os.listdir("/dev/disk/azure/scsi1")), ({0: MAIN}, ["lun0"]))
same(refusal(HttpResponseError, lambda: put(without_disks)).status_code, 412)

machine = machines.get(*here)
machine.storage_profile.data_disks = []
put(machine)
same((luns(), compute.disks.get(group, MAIN).managed_by), ({}, None))
machine = machines.get(*here)
managed = models.ManagedDiskParameters(id=main.id)
machine.storage_profile.data_disks = [models.DataDisk(lun=3, create_option="Attach", managed_disk=managed)]
put(machine)
same((luns(), os.listdir("/dev/disk/azure/scsi1")), ({3: MAIN}, ["lun3"]))

patch = TagsPatchResource(operation="Merge", properties=Tags(tags={"checked": "v1"}))
merged = client(ResourceManagementClient).tags.begin_update_at_scope(main.id, patch).result()
same(merged.properties.tags, {**LABELS, "checked": "v1"})
