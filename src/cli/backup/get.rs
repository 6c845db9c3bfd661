//! `kubeboot backup get`.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use tracing::{info, warn};

use super::{Source, args::GetArgs, main_key};
use crate::{
    cli::{
        Context, DONE, Usage,
        args::Output,
        etcd::inspect,
        output::{self, print},
    },
    etcd::{
        Wanted,
        objects::{Object, Query, Reader},
    },
    host::HostWriter,
    reconcile::Change,
};

pub async fn get(context: &Context, arguments: GetArgs) -> Result<u8> {
    let wanted = arguments
        .backup
        .map(Wanted::Backup)
        .or(arguments.point.wanted(Timestamp::now()));
    let query = Query {
        selector: arguments.selector,
        namespace: arguments.namespace,
    };
    ensure!(
        query.namespace.is_some() || !query.is_whole_namespace(),
        Usage("`all` is one whole namespace: add --namespace NS".to_owned())
    );
    let source = Source::read(&arguments.source)?;
    let survey = context.survey().await?;
    let key = main_key()?;
    let store = source.store(&survey, &key)?;
    let inspection = inspect(&survey, &key).await?;
    if context.dry_run {
        let summary = format!("restore from {store} into scratch space, and print {query}");
        output::changes(
            context.output,
            true,
            &[Change::new("get", summary, "the operator says so")],
        );
        return Ok(DONE);
    }
    let reader = Reader {
        store: inspection.narrow_store(&store),
        inspection,
        writer: HostWriter::new(context.host.clone()),
        api_server_image: arguments.api_server_image,
        change_interval: context.settings.backups.change_interval,
    };

    let mut items = Vec::new();
    let mut found = |object: Object| {
        let note = deletion_note(&object);
        if let Some(note) = &note {
            info!("{note}");
        }
        match context.output {
            Output::Json => items.push(object.manifest),
            Output::Text => {
                let comment = note.map(|note| format!("# {note}\n")).unwrap_or_default();
                write!(
                    stdout(),
                    "---\n{comment}{}",
                    serde_saphyr::to_string(&object.manifest)?
                )?;
            }
        }
        Ok(())
    };
    let count = reader
        .read(&query, wanted.map(Wanted::resolve), &mut found)
        .await?;
    if context.output == Output::Json {
        print(json!({"apiVersion": "v1", "kind": "List", "items": items}));
    }
    if count == 0 {
        warn!("there were no {query} at that point");
    }
    Ok(DONE)
}

fn deletion_note(object: &Object) -> Option<String> {
    let kind = object.manifest["kind"].as_str()?;
    // Some kinds allow any name, and a line break in one would end the comment.
    let name = object.manifest["metadata"]["name"]
        .as_str()?
        .escape_default();
    Some(format!("{kind} {name} was deleted at {}", object.deleted?))
}
