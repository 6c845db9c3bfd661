//! The labels that kops puts on Hetzner's volumes and servers, and Hetzner's terms in messages.

use crate::{
    cloud::{
        labels::{Claims, Labels, claim_without_list},
        wording::Wording,
    },
    model::{ClusterKey, MemberName},
};

pub const CLUSTER: &str = "kops.k8s.io/cluster";
const ROLE: &str = "kops.k8s.io/volume-role";
const GROUP: &str = "kops.k8s.io/instance-group";

/// A label gives the etcd cluster. The member is only in the name, `MEMBER.etcd-KEY.CLUSTER`,
/// unless it is to be called `as_is`.
pub fn claims(labels: &Labels, name: &str, as_is: Option<String>) -> Claims {
    let Some(role) = labels.get(ROLE) else {
        return Ok([].into());
    };
    let key: ClusterKey = role
        .parse()
        .map_err(|problem| format!("label {ROLE}: {problem}"))?;
    let member = match (as_is, name.split_once(&format!(".etcd-{key}."))) {
        (Some(whole), _) => MemberName::as_is(&whole),
        (None, Some((member, _))) => member.parse(),
        (None, None) => Err(format!("expected MEMBER.etcd-{key}.CLUSTER")),
    };
    let member = member.map_err(|problem| format!("its name, {name:?}: {problem}"))?;
    Ok([(key, claim_without_list(member))].into())
}

/// A volume that names an instance group is only for that group's servers.
pub fn is_for(volume: &Labels, server: &Labels) -> bool {
    volume
        .get(GROUP)
        .is_none_or(|it| server.get(GROUP) == Some(it))
}

pub static WORDING: Wording = Wording {
    service: "Hetzner",
    sharing_feature: "sharing",
    claim_label: ROLE,
    required_labels: |cluster| format!("{CLUSTER}={cluster} and {ROLE}, and this server's {GROUP}"),
    bad_claim_remedy: "name the volume MEMBER.etcd-KEY.CLUSTER, such as a.etcd-main.example.com, \
                       with KEY in its label kops.k8s.io/volume-role",
    attach_remedy: "put a token that may read and write in HCLOUD_TOKEN; \
                    if the server has 16 volumes, detach one",
    mark_remedy: "put a token that may read and write in HCLOUD_TOKEN",
    disown_remedy: "remove the label kops.k8s.io/cluster",
    // The command names no server, and would take the volume from its next holder too.
    detach_command: |volume, from| {
        let holder = format!("hcloud volume describe {volume} -o 'format={{{{.Server.ID}}}}'");
        format!(
            "[ \"$({holder})\" = {} ] && hcloud volume detach {volume}",
            from.id
        )
    },
    set_claim_command: |volume, key, spec| {
        format!(
            "hcloud volume update {volume} --name {}.etcd-{key}.CLUSTER",
            spec.member
        )
    },
    remove_claim_command: |volume, _| format!("hcloud volume remove-label {volume} {ROLE}"),
};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::labels::sample;

    #[test]
    fn the_member_is_in_the_name_and_no_list_is_made_up() {
        let labels = sample(&[(ROLE, "events")]);
        let claim = |name, as_is| Ok::<_, String>(claims(&labels, name, as_is)?.pop_first());
        let expected = |member| Some(("events".parse().unwrap(), claim_without_list(member)));
        assert_eq!(
            claim("etcd-1.etcd-events.example.com", None),
            Ok(expected("etcd-1".parse().unwrap()))
        );
        assert_eq!(
            claim("any", Some("vol-7".into())),
            Ok(expected(MemberName::as_is("vol-7").unwrap()))
        );
        assert!(claim("a.etcd-main.example.com", None).is_err());
    }

    #[test]
    fn a_server_takes_only_its_own_groups_volumes() {
        let [a, b, none] = [&[(GROUP, "a")][..], &[(GROUP, "b")], &[]].map(sample);
        assert!(is_for(&a, &a) && is_for(&none, &a));
        assert!(!is_for(&a, &b) && !is_for(&a, &none));
    }
}
