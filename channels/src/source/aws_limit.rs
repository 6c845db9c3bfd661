//! A limit on what the AWS SDK reads into memory. It has none of its own.

use aws_sdk_s3::config::interceptors::BeforeDeserializationInterceptorContextMut;
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;
use aws_sdk_s3::primitives::SdkBody;
use aws_smithy_runtime_api::client::orchestrator::Metadata;
use http_body_util::{BodyExt, LengthLimitError, Limited};

/// A page of 500 volumes, each with the 50 longest tags that EC2 allows, is about 11 MiB.
const MAX_ANSWER_BYTES: usize = 32 << 20;

/// Fails a call whose answer is larger than any that AWS gives.
#[derive(Debug)]
pub struct AwsAnswerLimit;

impl Intercept for AwsAnswerLimit {
    fn name(&self) -> &'static str {
        "answer limit"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response_mut();
        // An object is streamed to its reader, which knows how large it may be.
        if response.status().is_success()
            && config
                .load::<Metadata>()
                .is_some_and(|call| call.name() == "GetObject")
        {
            return Ok(());
        }
        let body = Limited::new(response.take_body(), MAX_ANSWER_BYTES).map_err(|error| {
            if error.is::<LengthLimitError>() {
                format!(
                    "an answer larger than the limit of {} MiB",
                    MAX_ANSWER_BYTES >> 20
                )
                .into()
            } else {
                error
            }
        });
        *response.body_mut() = SdkBody::from_body_1_x(body);
        Ok(())
    }
}
