//! Tests of the loader: scalars, lines, limits and errors.

use proptest::prelude::*;
use serde_json::json;

use super::*;

fn documents(text: impl AsRef<[u8]>) -> Result<Vec<Document>, Error> {
    let mut all = Vec::new();
    read(&decode(text.as_ref())?, |document| {
        all.push(document);
        Ok(())
    })?;
    Ok(all)
}

#[test]
fn scalars_follow_yaml_1_1() {
    let read = documents("[0644, yes, 'on', 1_000, 0x1F, 2.0, 089, 1:30, 2001-01-01, ~, !!str 5]")
        .unwrap();
    assert_eq!(
        read[0].value,
        json!([
            420,
            true,
            "on",
            1000,
            31,
            2,
            89,
            "1:30",
            "2001-01-01",
            null,
            "5"
        ])
    );
}

#[test]
fn documents_know_their_lines() {
    let lines = |text| {
        documents(text)
            .unwrap()
            .iter()
            .map(|document| document.line)
            .collect::<Vec<_>>()
    };
    assert_eq!(lines("a: 1\r\n--- # two\r\n---\r\n\r\nb: 2\r\n"), [1, 5]);
    assert_eq!(lines("\n{\"a\":\n1}\n\n{\"b\": 2}"), [2, 5]);
    assert_eq!(
        documents("items:\n- a: 1\n\n- b: [1]\n").unwrap()[0].entry_lines,
        [2, 4]
    );
}

#[test]
fn an_alias_bomb_is_refused() {
    let mut text = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
    for level in 1..30 {
        text += &format!(
            "a{level}: &a{level} [{}]\n",
            vec![format!("*a{}", level - 1); 9].join(", ")
        );
    }
    assert!(
        documents(text)
            .unwrap_err()
            .message
            .contains("aliases expand")
    );

    let wide = format!(
        "a: &a {}\nb: [{}]",
        "x".repeat(100_000),
        vec!["*a"; 1000].join(",")
    );
    assert!(
        documents(wide)
            .unwrap_err()
            .message
            .contains("aliases expand")
    );
}

#[test]
fn json_with_too_many_values_is_refused() {
    let text = format!("{{}}\n{{\"a\": [{}0]}}", "0,".repeat(1_000_000));
    assert_eq!(
        documents(text).unwrap_err().in_file("f"),
        "f:2: more than 1000000 values in one document"
    );
}

#[test]
fn deep_nesting_is_refused_even_through_aliases() {
    let nest =
        |levels: usize, inner: &str| format!("{}{inner}{}", "[".repeat(levels), "]".repeat(levels));
    assert!(documents(nest(tree::MAX_DEPTH, "x")).is_ok());
    assert!(
        documents(nest(tree::MAX_DEPTH + 1, "x"))
            .unwrap_err()
            .message
            .contains("nested")
    );
    assert!(documents(nest(100_000, "x")).is_err());
    assert!(documents(format!("{{\"a\": {}}}", nest(100_000, "1"))).is_err());
    let chained = format!("a: &a {}\nb: {}", nest(60, "x"), nest(60, "*a"));
    assert!(documents(chained).unwrap_err().message.contains("nested"));
}

#[test]
fn errors_give_the_line_and_never_the_text() {
    for value in [
        "@hunter2",
        "*hunter2",
        "!!int hunter2",
        "\"hunter2\\q\"",
        "hunter2: x",
        "!!binary hunter2!",
    ] {
        let error = documents(format!("stringData:\n  password: {value}\n")).unwrap_err();
        assert_eq!(error.line, 2, "{value}");
        assert!(
            !error.message.contains("hunter") && !error.message.contains('@'),
            "{}",
            error.message
        );
    }
    assert_eq!(documents(b"a: 1\nb: \xff\n").unwrap_err().line, 2);
}

#[test]
fn text_that_cannot_be_decoded_is_refused_with_its_encoding() {
    let cases: [(&[u8], &str); 4] = [
        (b"\xef\xbb\xbfa: 1\nb: \xff\n", "f:2: not valid UTF-8"),
        // A replacement character is itself valid.
        (b"a: \xef\xbf\xbd\nb: \xff\n", "f:2: not valid UTF-8"),
        (b"\xff\xfea\0:", "f:1: not valid UTF-16"),
        (b"\xfe\xff\xd8\0\0a", "f:1: not valid UTF-16"),
    ];
    for (bytes, expected) in cases {
        assert_eq!(documents(bytes).unwrap_err().in_file("f"), expected);
    }
}

proptest! {
    #![proptest_config(crate::format::properties::seeded())]

    #[test]
    fn any_json_reads_back_as_yaml(
        map in prop::collection::btree_map("[a-z]{1,5}", "\\PC*", 0..5),
    ) {
        let value = json!(map);
        prop_assert_eq!(&documents(format!("---\n{value}")).unwrap()[0].value, &value);
    }

    #[test]
    fn no_input_panics(text in "[-\\[\\]{}:,&*!|>'\"#%<0xé_.a \n\t]{0,40}") {
        if let Err(error) = documents(&text) {
            prop_assert!(!error.message.is_empty());
        }
    }
}
