//! Reads why the API server refused an object.

use crate::api::ApiError;

/// The fields that a refusal names, each with what is wrong with it.
fn causes(error: &ApiError) -> Vec<(&str, &str)> {
    let ApiError::Refused(status) = error else {
        return Vec::new();
    };
    let causes = status.details.iter().flat_map(|details| &details.causes);
    causes
        .map(|cause| (cause.field.as_str(), cause.message.as_str()))
        .collect()
}

/// Names the fields that a refusal is about, and none of their values.
pub(super) fn rejected_fields(error: &ApiError) -> String {
    let mut named: Vec<_> = causes(error)
        .into_iter()
        .map(|(field, _)| field)
        .filter(|field| !field.is_empty())
        .collect();
    named.dedup();
    if named.is_empty() {
        "its content".into()
    } else {
        named.join(", ")
    }
}

/// Whether the only complaint is that fields cannot change. Each kind words that in its own way.
pub(super) fn is_about_immutable_fields(error: &ApiError) -> bool {
    const PHRASES: [&str; 6] = [
        "immutable",
        "cannot change",
        "may not change",
        "may not be changed",
        "updates to ",
        "Forbidden: pod updates",
    ];
    let causes = causes(error);
    error.code() == 422
        && !causes.is_empty()
        && causes
            .iter()
            .all(|(_, message)| PHRASES.iter().any(|phrase| message.contains(phrase)))
}

/// The paths of the fields that a refusal calls invalid.
pub(super) fn invalid_fields(error: &ApiError) -> Vec<&str> {
    causes(error).into_iter().map(|(field, _)| field).collect()
}

/// Whether a CRD has dropped a version in which some of the object's `managedFields` are.
pub(super) fn is_about_dropped_version(error: &ApiError) -> bool {
    error.to_string().contains("invalid group/version")
}

/// Whether the message is that of a webhook or a policy which has said no.
pub(super) fn is_denial(message: &str) -> bool {
    message.contains("denied the request") || message.contains("denied request")
}
