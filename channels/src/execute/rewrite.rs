//! Updates that clear the way for an apply, where an apply alone cannot get there.

use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::api::{ApiError, Writer};
use crate::compare::{self, Rules, reset};
use crate::object::Stage;
use crate::ownership::{self, REWRITE_MANAGER};
use crate::plan::{Apply, ApplyReason};

/// For an object whose controller writes to it meanwhile.
const TRIES: usize = 4;

/// Replaces the object with what the apply should make of it, resetting as little around the
/// `refused` fields as it takes to be valid. False if nothing makes it so.
pub(super) async fn replace(
    writer: &Writer,
    apply: &Apply,
    refused: &[&str],
) -> Result<bool, ApiError> {
    for _ in 1..TRIES {
        match replace_once(writer, apply, refused).await {
            Err(error) if error.code() == 409 => {}
            other => return other,
        }
    }
    replace_once(writer, apply, refused).await
}

async fn replace_once(writer: &Writer, apply: &Apply, refused: &[&str]) -> Result<bool, ApiError> {
    let path = apply.resource.path(&apply.target.id);
    let Some(mut merged) = writer.reader().get::<Value>(&path).await? else {
        return Ok(false);
    };
    let metadata = ObjectMeta::deserialize(&merged["metadata"]).unwrap_or_default();
    let wanted = apply.target.object.value();
    let rules = Rules {
        built_in: apply.target.stage != Stage::Custom,
        adopting: false,
        repairing: displaces(apply),
    };
    if let Value::Object(after) =
        compare::predict(wanted.clone(), merged.clone(), &metadata, rules).after
    {
        for (key, value) in after.into_iter().filter(|(key, _)| key != "metadata") {
            merged[key] = value;
        }
    }
    for attempt in reset::attempts(&merged, &wanted, refused) {
        match writer.replace(&path, &attempt).await {
            Err(error) if error.code() == 422 => {}
            other => return other.map(|_| true),
        }
    }
    Ok(false)
}

/// Whether someone's item stands in the place of one of ours.
pub(super) fn displaces(apply: &Apply) -> bool {
    matches!(&apply.why, ApplyReason::Differs { prediction, .. } if prediction.displaces)
}

/// After the apply. While the update shares a field with us, no later release could drop that.
pub(super) async fn disown(
    writer: &Writer,
    path: &str,
    mut metadata: ObjectMeta,
) -> Result<ObjectMeta, ApiError> {
    for _ in 0..TRIES {
        if !ownership::has_manager(&metadata, REWRITE_MANAGER) {
            break;
        }
        let patch = ownership::without_manager(&metadata, REWRITE_MANAGER);
        metadata = match writer.merge(path, &patch).await {
            Err(error) if error.code() == 409 => {
                writer.reader().metadata(path).await?.unwrap_or_default()
            }
            other => other?,
        };
    }
    Ok(metadata)
}

/// Moves the `managedFields` of versions that a CRD no longer has to the one that we apply. The
/// server's `refusal` names such a version. False if there is none.
pub(super) async fn update_versions(
    writer: &Writer,
    apply: &Apply,
    refusal: &str,
) -> Result<bool, ApiError> {
    let path = apply.resource.path(&apply.target.id);
    let Some(metadata) = writer.reader().metadata(&path).await? else {
        return Ok(false);
    };
    let mut has_changed = false;
    let patch = ownership::edited(&metadata, |all| {
        for version in all
            .iter_mut()
            .filter_map(|entry| entry.api_version.as_mut())
        {
            if refusal.ends_with(&format!(" {version}")) {
                *version = apply.resource.api_version();
                has_changed = true;
            }
        }
    });
    if has_changed {
        writer.merge(&path, &patch).await?;
    }
    Ok(has_changed)
}
