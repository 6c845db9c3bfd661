//! Property tests of the parsers, and the configuration that all property tests share.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

/// The same cases on every run. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` give others.
pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_accepted_name_is_inert(
        text in "[ .-]?[aZ0]([-./_=: é\n]{0,2}[aZ0]){0,3}(:NoSchedule)?[ .-]?",
    ) {
        invariants::names(&text);
    }

    #[test]
    fn accepted_tags_name_a_member_among_the_members(
        text in "( ?(k8s.io/etcd/|other/)(main|events|a{20,21}|\\.\\.) ?=\
                 [ab] ?/ ?a(, ?(b|c|d{37,38}|\\.)){0,2}\r?\n){1,2}",
    ) {
        invariants::tags(&text);
    }

    #[test]
    fn a_tag_is_its_set_of_members_however_it_is_spaced(
        names in prop::collection::btree_set("[a-z0-9]{1,37}", 1..=12)
            .prop_map(Vec::from_iter)
            .prop_shuffle(),
        gap in "[ \t\r]{0,2}",
    ) {
        let listed = join(&names, &format!("{gap},{gap}"));
        let value = format!("{gap}{}{gap}/{gap}{listed}{gap}", names[0]);
        let claims = claims_from_tags(&[(format!("{gap}k8s.io/etcd/main{gap}"), value)].into());
        let sorted = std::collections::BTreeSet::from_iter(&names);
        let expected = format!("{}/{}", names[0], join(sorted, ","));
        let found = claims.ok().map(|claims| join(claims.values(), ";"));
        prop_assert_eq!(found, (names.len() <= 9).then_some(expected));
    }

    #[test]
    fn a_domain_is_the_same_in_any_case_and_with_a_trailing_dot(
        name in "([a-z0-9]{1,20}\\.){0,4}[a-z]{1,20}",
    ) {
        let typed: DnsName = format!(" {}. ", name.to_uppercase()).parse().unwrap();
        prop_assert_eq!(typed.as_str(), name);
    }

    #[test]
    fn a_host_path_keeps_its_parts(text in "/?(/|\\.|\\.\\.|a|é| ){0,12}\n?") {
        invariants::host_path(&text);
    }
}
