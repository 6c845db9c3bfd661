//! Files are read as real kubectl reads them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::fixture::*;

/// Values for the `spec` of a custom resource with no schema, which the server stores as they come.
#[rustfmt::skip]
const SCALARS: &[&str] = &[
    "y", "Y", "yes", "Yes", "YES", "yEs", "n", "no", "NO", "on", "On", "off", "OFF", "true", "True", "tRUE", "'yes'",
    "~", "null", "Null", "nULL", "''", "0644", "0o644", "-0644", "089", "00", "0x1F", "0X1f", "-0x1F", "0xG", "0b101",
    "-0b101", "+1", "-0", "1_000", "_1", "1_", "1__0", "0_7", "1:30", "190:20:30.15", "1.0", "1.10", "-0.0", ".5", "+.5",
    "5.", "._5", "1e3", "1E-3", "1e", "1.5e+3", "1_0.5", "1e400", "0x1p4", "inf", "-inf", "+Infinity", "nan", "1.2.3",
    "9223372036854775807", "-9223372036854775808", "9223372036854775808", "123456789012345678901234567890", "1e21",
    "2001-01-01", "2001-12-14t21:59:43.10-05:00", "2001-12-14 21:59:43", "=", "<<", "!!str 5", "!!int '5'",
    "!!float 5", "!!bool 'yes'", "!!null ''", "!!binary aGk=", "!custom 5", "! 5", "500m", "1Gi", "a#b", "a #b", "a:b",
    "-a", "\"\\x41\\u00e9\\t\\N\\_\"", "'it''s'", "é😀", "a\n    b", "\"a\\\n    b\"", "|\n    a\n     b\n\n", "|+\n    a\n\n",
    ">-\n    a\n    b\n\n    c", "|2\n      a", "|\n    ---\n    a",
];

#[rustfmt::skip]
const STRUCTURES: &[&str] = &[
    "{1: a, 1.5: b, yes: c, 0x10: d, 'no': e}", "{a: 1, a: 2}", "{a, b: }", "[a: 1, {b: 2}, [], ]", "{\"a\":1}",
    "{base: &b {p: 1, q: 2}, use: {<<: *b, q: 3}}", "{base: &b {p: 1, q: 2}, use: {q: 3, <<: *b}}",
    "{a: &a {p: 1}, b: &b {p: 2, q: 2}, use: {<<: [*a, *b]}}", "{'<<': {p: 1}}", "{a: &x 1, b: &x 2, c: *x}",
    "{a: &k key, *k : 1}", "\n    ? a\n    : b", "!!set {a, b}", "!!omap [a: 1]", "\n  - a\n  -\n  - - b",
    "[a,\n  b]", "{a:\tb}", "[http://a:1/b]",
    // Indentation and spacing that YAML 1.2 forbids.
    "[\n    a,\n  ]", "[\na,\n]", "{\n  \"a\": [\n1]\n}", "'a\n  b'", "\"a\nb\"", "\ta", "a\t# b",
    "|\n    a\n    \tb", "| # a\n    b", "{a:b}",
];

fn widget(name: &str, spec: &str) -> String {
    format!(
        "apiVersion: NS.example.com/v1\nkind: Widget\nmetadata: {{name: {name}, namespace: NS}}\nspec:\n  v: {spec}\n"
    )
}

fn json_widget(name: &str) -> String {
    let metadata = format!(r#"{{"name": "{name}", "namespace": "NS"}}"#);
    format!(
        r#"{{"apiVersion": "NS.example.com/v1", "kind": "Widget", "metadata": {metadata}, "spec": [1.0, "\u00e9"]}}"#
    )
}

/// Whole files. `1` and `2` in angle brackets stand for a widget each, and `J1` and `J2` for the
/// same in JSON. `CUT` takes away the newline before it.
const LAYOUTS: &[&str] = &[
    "<1>--- # comment\n<2>",
    "---\n---\n# nothing\n---\n<1>---   \n\n---\n<2>---",
    "<1>---#two\n<2>",
    "<1>...\n---\n<2>...\n",
    "<1>---\t\nnull\n---\n<2>",
    "\u{feff}<1>---\n<2>",
    "\u{feff}---\n<1>---\n\u{feff}<2>",
    "<1>---\n<2>CUT",
    "<J1>\n<J2>",
    "---\n<J1>\n---\n<J2>",
    "\u{feff}<J1><J2>",
    "<J1>\n---\n<2>",
    "<1>---\n<J2>\n",
    "{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [<J1>,\n\t<J2>]}",
    "apiVersion: v1\nkind: List\nitems:\n- <J1>\n- <J2>\n---\napiVersion: v1\nkind: List\nitems: []\n",
    "apiVersion: NS.example.com/v1\nkind: WidgetList\nitems:\n- <J1>\n- <J2>\n",
];

fn files(scene: &Scene) -> Vec<Vec<u8>> {
    let values = SCALARS.iter().chain(STRUCTURES).enumerate();
    let mut texts = vec![
        values
            .map(|(n, value)| widget(&format!("value-{n}"), value))
            .collect::<Vec<_>>()
            .join("---\n"),
    ];
    for (n, layout) in LAYOUTS.iter().enumerate() {
        for (ending, newline) in [("lf", "\n"), ("crlf", "\r\n")] {
            let mut text = layout.to_string();
            for place in ["1", "2"] {
                let name = format!("layout-{n}-{ending}-{place}");
                text = text.replace(&format!("<{place}>"), &widget(&name, "|\n    a\n    b"));
                text = text.replace(&format!("<J{place}>"), &json_widget(&name));
            }
            texts.push(text.replace("\nCUT", "").replace('\n', newline));
        }
    }
    texts.push(widget("NS", "1").replace(", namespace: NS", ""));
    let mut files: Vec<_> = texts
        .iter()
        .map(|text| scene.fill(text).into_bytes())
        .collect();
    let wide = scene.fill(&format!("\u{feff}{}", widget("utf-16", "é")));
    files.push(wide.encode_utf16().flat_map(u16::to_le_bytes).collect());
    files
}

/// Deletes the widgets, and returns the `spec` that each had.
fn take_widgets(scene: &Scene) -> BTreeMap<String, Value> {
    let list = scene.get("/apis/NS.example.com/v1/widgets").unwrap();
    for namespace in ["NS", "default"] {
        scene.send(
            "DELETE",
            &format!("/apis/NS.example.com/v1/namespaces/{namespace}/widgets"),
            "",
        );
    }
    let name = |item: &Value| {
        format!(
            "{}/{}",
            item["metadata"]["namespace"], item["metadata"]["name"]
        )
        .replace('"', "")
    };
    list["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| (name(item), item["spec"].clone()))
        .collect()
}

#[test]
fn awkward_files_give_the_same_objects_as_with_kubectl() {
    let scene = Scene::new();
    scene.install(&[addon(CRD)]);
    let files = files(&scene);
    for (n, file) in files.iter().enumerate() {
        scene
            .node
            .write(&scene.fill(&format!("/srv/NS/files/{n}.yaml")), file);
    }
    let kubectl = scene
        .api
        .kubectl(&scene.fill("apply --server-side --validate=false -f /srv/NS/files >/dev/null"));
    kubectl.expect_code(0);
    let theirs = take_widgets(&scene);
    assert_eq!(
        theirs.len(),
        SCALARS.len() + STRUCTURES.len() + 4 * LAYOUTS.len() + 2
    );

    scene
        .run("apply channel /srv/NS/files/* --yes")
        .expect_code(0);
    let ours = take_widgets(&scene);
    let differing = theirs
        .iter()
        .filter(|(name, spec)| ours.get(*name) != Some(spec));
    let differing: Vec<_> = differing
        .map(|(name, spec)| format!("{name}: {spec}, not {:?}", ours.get(name)))
        .collect();
    assert!(
        differing.is_empty() && ours.len() == theirs.len(),
        "{differing:#?}"
    );
}

#[test]
fn comment_separators_lists_and_a_namespace_on_a_cluster_scoped_object_lose_nothing() {
    let scene = Scene::new();
    let role = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\n\
        metadata: {name: NS, namespace: nowhere, labels: {part-of: NS}}\n";
    let list = "apiVersion: v1\nkind: List\nitems:\n\
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: NS, labels: {part-of: NS}}}\n";
    let prune = "prune: {kinds: [{kind: ConfigMap, labelSelector: part-of=NS}, \
        {group: rbac.authorization.k8s.io, kind: ClusterRole, labelSelector: part-of=NS}]}";
    for value in ["1", "2"] {
        let manifest = format!(
            "{}{}---\n{list}---\n{role}",
            config_map("a", value),
            config_map("b", value)
        );
        scene.install(&[addon(manifest.replace("---", "--- # comment")).with(prune)]);
        assert_eq!(
            ["a", "b", "c"].map(|name| scene.value(name).unwrap()),
            [value, value, ""]
        );
        assert!(
            scene
                .get("/apis/rbac.authorization.k8s.io/v1/clusterroles/NS")
                .is_some()
        );
    }
}
